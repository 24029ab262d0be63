"""Weights in a few bits give ONNX Runtime's answers, and take no more room than in their file."""

import itertools

import numpy as np
import onnx
import pytest

import lanewise
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime
from tests.support.onnx_models import Net, ints, noise, runtime_session
from tests.support.weight_only import MS, Blocks, packed_bytes, packed_rows

ROWS, DEPTH = 128, 1024


def nbits(net, x, blocks, *more, **changes):
    operands, attributes = blocks.matmul_nbits()
    return net.MatMulNBits(x, *operands, *more, **attributes | changes, **MS)


@pytest.mark.parametrize(("bits", "zeros"), list(itertools.product((2, 4, 8), ("none", "whole", "float"))))
def test_matmul_nbits_with_ragged_blocks(bits, zeros):
    net, x, blocks = Net(), noise(2, 3, 70), Blocks((19, 70), (1, 16 * bits // 2), bits, zeros)
    y = nbits(net, net.input(x), blocks, None, noise(19))
    assert_gives(net.model(), net.feeds, {y: x @ blocks.real.T + noise(19)})
    if bits == 4 or zeros != "float":  # which ONNX Runtime lacks
        np.testing.assert_allclose(
            runtime_session(net.model())(net.feeds)[y], x @ blocks.real.T + noise(19), atol=1e-5
        )


@pytest.mark.parametrize("groups", [np.arange(64) % 4, np.arange(64) // 16, np.arange(64) % 3])
def test_matmul_nbits_with_a_block_named_for_each_channel(groups):
    """ONNX Runtime then ignores packed zero points, against its own schema."""
    net, blocks = Net(), Blocks((9, 64), (1, 16))
    x = net.input(noise(3, 64))
    nbits(net, x, Blocks((9, 64), (1, 16), zeros="float"), np.int32(groups))
    assert_matches_onnx_runtime(net)
    real = (np.float32(blocks.values) - blocks.zeros[:, groups]) * blocks.scales[:, groups]
    y = nbits(net, x, blocks, np.int32(groups))
    assert_gives(net.model(), net.feeds, {y: noise(3, 64) @ real.T})


def test_matmul_nbits_of_a_vector_of_no_rows_and_of_no_weights():
    net, blocks = Net(), Blocks((5, 32), (1, 16))
    (_, scales, _), attributes = blocks.matmul_nbits()
    omitted = np.zeros((5, 0, 8), np.uint8), scales, None, None, noise(5)
    outputs = [nbits(net, net.input(x), blocks) for x in (noise(32), noise(0, 32))]
    assert_matches_onnx_runtime(
        net, *outputs, net.MatMulNBits(net.input(noise(2, 32)), *omitted, **attributes, **MS)
    )


@pytest.mark.parametrize(
    ("level", "precision"), [(0, "float32"), (1, "float32"), (4, "float32"), (0, "fast")]
)
def test_activations_are_rounded_only_if_the_file_or_the_caller_allows(level, precision):
    net, x, blocks = Net(), noise(40, 256), Blocks((64, 256), (1, 32), zeros="none")
    nbits(net, net.input(x), blocks, accuracy_level=level)
    model, exact = lanewise.load(net.model(), precision=precision), np.float64(x) @ blocks.real.T
    may_round = level == 4 or precision == "fast"
    assert abs(model(x) - exact).max() < (5e-4 if may_round else 2e-6) * abs(exact).max()
    assert packed_bytes(net.model(), precision) < 1.25 * net.model().ByteSize()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"K": 48}, "cannot multiply"),
        ({"N": 6}, "expected weights of shape"),
        ({"N": 1 << 40}, "expected weights of shape"),
        ({"bits": 3}, "bits is 3"),
        ({"bits": 8}, "expected weights of shape"),
        ({"block_size": 24}, "power of two"),
        ({"block_size": 32}, "expected zero points|expected scales"),
        ({"weight_prepacked": 1}, "prepacked"),
        ({"groups": np.int32([2] * 32)}, "g_idx"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(changes, cause):
    net, attributes = Net(), dict(changes)
    nbits(
        net, net.input(noise(2, 32)), Blocks((5, 32), (1, 16)), attributes.pop("groups", None), **attributes
    )
    with pytest.raises(lanewise.ModelError, match=cause):
        lanewise.load(net.model())


@pytest.mark.parametrize(
    ("axis", "across", "shape"), [(0, 1, (150, 40)), (0, 0, (150, 40)), (1, -1, (3, 150, 20))]
)
@pytest.mark.parametrize(("signed", "zeros"), [(False, "whole"), (True, "whole"), (True, "none")])
def test_gathers_from_four_bit_tables(axis, across, shape, signed, zeros):
    net, block = Net(21), [16 if i == across % len(shape) else 1 for i in range(len(shape))]
    values, *parameters = Blocks(shape, block, 4, zeros).typed(signed)
    indices = net.input(ints(0, 149, -1, -150, 150, -151, 17, 1 << 40).reshape(2, 4))
    attributes = {"gather_axis": axis, "quantize_axis": across, "block_size": 16}
    net.GatherBlockQuantized(values, indices, *parameters, **attributes, **MS)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize(
    ("bits", "zeros"), [(2, "whole"), (4, "whole"), (4, "none"), (8, "whole"), (8, "none")]
)
def test_gathers_from_packed_bytes(bits, zeros):
    net, blocks = Net(21), Blocks((100, 48), (1, 16), bits, zeros)
    parameters = blocks.scales, packed_rows(blocks.zeros, bits) if zeros == "whole" else None
    indices = net.input(np.int32([99, 0, -3]))
    net.GatherBlockQuantized(
        packed_rows(blocks.values, bits), indices, *parameters, bits=bits, block_size=16, **MS
    )
    assert_matches_onnx_runtime(net)


def test_a_bad_index_into_a_quantised_table_is_named():
    net = Net(21)
    table = net.DequantizeLinear(*Blocks((150, 40), (16, 1)).typed(), axis=0, block_size=16)
    net.Gather(table, net.input(ints(3)))
    with pytest.raises(lanewise.LanewiseError, match="index 150 is out of range for an axis of 150"):
        lanewise.load(net.model())(ints(150))


def test_activations_in_blocks_along_an_open_axis():
    net, scales = Net(21), noise(3, 3) ** 2 / 50 + 0.01
    x, block = net.input(noise(3, 20), (3, "n")), {"axis": 1, "block_size": 8}
    net.DequantizeLinear(net.QuantizeLinear(x, scales, np.full((3, 3), 9, np.int8), **block), scales, **block)
    model, peer = lanewise.load(net.model(), fallback="error"), runtime_session(net.model())
    for feeds in ({x: noise(3, n)} for n in (20, 24, 17)):
        np.testing.assert_equal(model.run(feeds), peer(feeds))
    with pytest.raises(lanewise.LanewiseError, match="needs scales and zero points of shape"):
        model(noise(3, 25))


def test_weights_that_have_been_scaled_and_shifted_in_float():
    net = Net()
    y = net.Conv(net.input(noise(1, 8, 3, 3)), noise(8, 8, 1, 1))
    y = net.BatchNormalization(y, noise(8), noise(8, seed=1), noise(8, seed=2), noise(8) ** 2 + 1)
    net.Conv(net.Relu(y), noise(4, 8, 1, 1))
    assert_matches_onnx_runtime(net)


def test_a_scale_that_is_not_finite_keeps_a_layer_in_float32():
    net, blocks, x = Net(), Blocks((64, 256), (1, 32)), noise(40, 256)
    blocks.scales[63, 2] = np.nan
    nbits(net, net.input(x), blocks, accuracy_level=4)
    np.testing.assert_allclose(lanewise.load(net.model())(x), x @ blocks.real.T, atol=1e-5)


def blocked(net, x):
    weights = net.DequantizeLinear(*Blocks((DEPTH, ROWS), (32, 1)).typed(), axis=0, block_size=32)
    net.MatMul(x, weights)


def ragged_and_odd(net, x):
    weights = net.DequantizeLinear(*Blocks((127, DEPTH - 3), (1, 64)).typed(), axis=1, block_size=64)
    net.Gemm(net.Slice(x, ints(3), ints(DEPTH), ints(1)), weights, transB=1, alpha=0.7)


def per_channel(net, x):
    values, scales, zeros = Blocks((DEPTH, ROWS), (DEPTH, 1), 8).typed()
    net.Mul(net.MatMul(x, net.DequantizeLinear(values, scales[0], zeros[0], axis=1)), noise(ROWS))


def per_tensor(net, x):
    values, scales, zeros = Blocks((DEPTH, ROWS), (DEPTH, ROWS), 8).typed()
    net.MatMul(x, net.DequantizeLinear(values, scales[0, 0], zeros[0, 0]))


def spelled_out(net, x):
    blocks = Blocks((ROWS, DEPTH // 64, 64), (1, 1, 64), 8)
    centred = net.Sub(net.Cast(blocks.values, to=onnx.TensorProto.FLOAT), np.float32(blocks.zeros))
    net.Gemm(x, net.Reshape(net.Mul(blocks.scales, centred), ints(ROWS, DEPTH)), transB=1)


def split(net, x):
    weights = net.DequantizeLinear(*Blocks((DEPTH, ROWS), (32, 1)).typed(), axis=0, block_size=32)
    net.Sub(*[net.MatMul(x, half) for half in net.Split(weights, axis=1, num_outputs=2, outputs=2)])


def two_in_a_row(net, x):
    nbits(net, nbits(net, x, Blocks((ROWS, DEPTH), (1, 16))), Blocks((64, ROWS), (1, 128), 2, "none"))


def shuffled(net, x):
    nbits(net, x, Blocks((ROWS, DEPTH), (1, 128), zeros="none"), np.int32(np.arange(DEPTH) % 8))


def convolution(net, x):
    values, scales, _ = Blocks((ROWS, DEPTH, 1, 1), (1, DEPTH, 1, 1), 8, "none").typed()
    net.Conv(net.Reshape(x, ints(1, DEPTH, 3, 1)), net.DequantizeLinear(values, scales.ravel(), axis=0))


def strided(net, x):
    values, scales, _ = Blocks((ROWS, DEPTH // 4, 1, 1), (1, DEPTH, 1, 1), 8, "none").typed()
    weights = net.DequantizeLinear(values, scales.ravel(), axis=0)
    net.Conv(net.Reshape(x, ints(1, DEPTH // 4, 4, 3)), weights, strides=[2, 2])


def on_the_left(net, x):
    weights = net.DequantizeLinear(*Blocks((ROWS, DEPTH // 2), (1, 32)).typed(), axis=1, block_size=32)
    net.MatMul(weights, net.Reshape(x, ints(2, DEPTH // 2, 3)))


def table(net, x):
    values, *parameters = Blocks((DEPTH, ROWS), (1, 32)).typed()
    net.GatherBlockQuantized(values, net.ArgMax(x, axis=1), *parameters, block_size=32, **MS)


def byte_table(net, x):
    values, scales, _ = Blocks((DEPTH, ROWS), (1, ROWS), 8, "none").typed()
    net.Gather(net.DequantizeLinear(values, scales.ravel(), axis=0), net.ArgMax(x, axis=1))


@pytest.mark.parametrize(
    "build",
    [
        blocked,
        ragged_and_odd,
        per_channel,
        per_tensor,
        spelled_out,
        split,
        two_in_a_row,
        shuffled,
        convolution,
        strided,
        on_the_left,
        table,
        byte_table,
    ],
)
def test_weights_stay_as_small_as_in_the_file(build):
    net = Net(21)
    build(net, net.input(noise(3, DEPTH)))
    assert_matches_onnx_runtime(net)
    assert packed_bytes(net.model()) < 1.25 * net.model().ByteSize()
