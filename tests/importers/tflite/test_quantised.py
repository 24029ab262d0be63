"""TFLite's ways of storing weights, and its integer rounding, against LiteRT."""

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import assert_gives, assert_matches_litert
from tests.support.tflite_models import LiteNet, litert_session
from tests.support.weight_only import packed_bytes

_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}


def exact_input(*shape):
    """LiteRT quantises a hybrid layer's input to at most 127, which changes none of these values."""
    x = np.random.default_rng(1).integers(-127, 128, shape).astype(np.float32)
    x[..., 0] = 127
    return x


def random_integers(kind, *shape):
    low = 0 if kind.startswith("U") else -(2 ** (_BITS[kind] - 1))
    return np.random.default_rng(2).integers(low, low + 2 ** _BITS[kind], shape)


def packed(net, kind, quantised, grid=None):
    bits = np.unpackbits(
        quantised.astype(np.uint8).reshape(-1, 1), axis=1, count=_BITS[kind], bitorder="little"
    )
    index = net.constant(np.packbits(bits, bitorder="little"), grid)
    tensor = net.graph.tensors[index]
    tensor.shape, tensor.type = list(quantised.shape), getattr(net.schema.TensorType, kind)
    return index


def in_blocks(net, index, scales, **fields):
    quantisation = net.graph.tensors[index].quantization = net.schema.QuantizationParametersT()
    quantisation.detailsType = net.schema.QuantizationDetails.BlockwiseQuantization
    quantisation.details = net.schema.BlockwiseQuantizationT()
    vars(quantisation.details).update({"scales": net.constant(scales), "zeroPoints": -1} | fields)
    return index


def random_scales(*shape):
    return (np.random.default_rng(3).integers(1, 64, shape) / 1024).astype(np.float16)


@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED"])
def test_old_hybrid_weights_are_signed(kind):
    net = LiteNet()
    x = net.input(exact_input(1, 5, 5, 64))
    shape = (8, 3, 3, 64) if kind == "CONV_2D" else (8, 64)
    quantised = np.random.default_rng(0).integers(-127, 128, shape, np.int8)
    weights, bias = net.constant(quantised.view(np.uint8), (2**-10, 0)), np.ones(8, np.float32)
    fields = {"options": "Conv2D", "strideH": 1, "strideW": 1}
    layer = net.add(
        kind, x, weights, bias, **(fields if kind == "CONV_2D" else {"options": "FullyConnected"})
    )
    assert_matches_litert(net, layer, net.add("DEQUANTIZE", weights), atol=1e-3)


@pytest.mark.parametrize("scales", [0.1, [0.1, 0.2, 0.3]])
def test_an_old_hybrid_embedding_table_is_signed(scales):
    net, quantised = LiteNet(), np.uint8([[168, 5], [255, 128], [0, 127]])
    table = net.constant(quantised, (scales, np.zeros_like(scales, int)))
    net.add("EMBEDDING_LOOKUP", net.input(np.int32([2, 0, 1])), table)
    assert_matches_litert(net)


@pytest.mark.parametrize(("block", "zero_points"), [(32, -1), (128, 0)])
def test_blockwise_four_bit_weights(block, zero_points):
    """The identity reads out every weight, and LiteRT quantises it without error."""
    net = LiteNet()
    x, weights = (
        net.input(np.eye(256, dtype=np.float32)),
        packed(net, "INT4", random_integers("INT4", 64, 256)),
    )
    in_blocks(net, weights, random_scales(64, 256 // block), blockSize=block, zeroPoints=zero_points)
    net.add("FULLY_CONNECTED", x, weights, None, options="FullyConnected")
    model = net.model()
    assert_gives(model, net.feeds, litert_session(model, "AUTO")(net.feeds))
    assert packed_bytes(model) < 1.25 * len(model)


@pytest.mark.parametrize("kind", _BITS)
def test_a_quantised_embedding_table_stays_so(kind):
    net = LiteNet()
    table = packed(net, kind, random_integers(kind, 100, 256), (random_scales(100), [0] * 100))
    result = net.add("EMBEDDING_LOOKUP", net.input(np.int32([2, 0, 99])), table)
    real = random_integers(kind, 100, 256) * np.float32(random_scales(100, 1))
    assert_gives(net.model(), net.feeds, {f"t{result}": real[[2, 0, 99]].astype(np.float32)})
    assert packed_bytes(net.model()) < 1.25 * len(net.model())


@pytest.mark.parametrize("kind", _BITS)
def test_packed_weights_with_a_scale_for_each_channel(kind):
    net = LiteNet()
    x = net.input(exact_input(3, 7))
    weights = packed(net, kind, random_integers(kind, 5, 7), (random_scales(5), [0] * 5))
    net.add("FULLY_CONNECTED", x, net.add("DEQUANTIZE", weights), None, options="FullyConnected")
    assert_matches_litert(net)


@pytest.mark.parametrize("kind", _BITS)
@pytest.mark.parametrize("block", [(1, 8), (4, 8), (6, 1)])
def test_blocks_of_any_shape_with_zero_points(kind, block):
    """LiteRT runs none of these, so the schema's formula is the oracle."""
    net, x, quantised = LiteNet(), exact_input(3, 21), random_integers(kind, 6, 21)
    rows, columns = np.indices(quantised.shape) // np.reshape(block, (2, 1, 1))
    scales = random_scales(rows.max() + 1, columns.max() + 1)
    zeros = random_integers(kind, *scales.shape).astype(np.int32)
    given, weights = net.input(x), packed(net, kind, quantised)
    in_blocks(net, weights, scales, blockShape=list(block), zeroPoints=net.constant(zeros))
    result = net.add("FULLY_CONNECTED", given, weights, None, options="FullyConnected")
    expected = x @ ((quantised - zeros[rows, columns]) * scales[rows, columns]).T
    assert_gives(net.model(), net.feeds, {f"t{result}": expected.astype(np.float32)})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"blockSize": 0}, "do not fit"),
        ({"blockShape": [8]}, "do not fit"),
        ({"blockSize": 4}, "needs 16 scales"),
        ({"blockSize": 8, "zeroPoints": 99}, "no tensor 99"),
    ],
)
def test_blocks_that_do_not_fit_are_refused(fields, cause):
    net = LiteNet()
    x, weights = net.input(exact_input(3, 16)), packed(net, "INT4", random_integers("INT4", 4, 16))
    net.add("FULLY_CONNECTED", x, in_blocks(net, weights, random_scales(4, 2), **fields), None)
    with pytest.raises(lanewise.ModelError, match=cause):
        lanewise.load(net.model())


def test_four_bit_activations_are_refused():
    net = LiteNet()
    quantised = net.add("QUANTIZE", net.input(exact_input(4)), dtype=np.int8, grid=(1, 0))
    net.graph.tensors[quantised].type = net.schema.TensorType.INT4
    net.add("DEQUANTIZE", quantised)
    with pytest.raises(lanewise.UnsupportedError, match="only weights"):
        lanewise.load(net.model())


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -128), (np.int8, 7), (np.uint8, 131), (np.int16, 0)])
@pytest.mark.parametrize(("height", "width", "activation"), [(2, 2, 0), (2, 3, 3), (6, 5, 0)])
def test_an_average_of_quantised_values_is_exact(dtype, zero, height, width, activation):
    net, limits, grid = LiteNet(), np.iinfo(dtype), (0.0371, zero)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (1, 13, 11, 32), dtype, endpoint=True)
    window = {"filterHeight": height, "filterWidth": width, "strideH": 2, "strideW": 1}
    fields = {"options": "Pool2D", "fusedActivationFunction": activation, **window}
    net.add("AVERAGE_POOL_2D", net.input(x, grid), dtype=dtype, grid=grid, **fields)
    model = net.model()
    (expected,) = litert_session(model)(net.feeds).values()
    np.testing.assert_array_equal(lanewise.load(model)(x), expected)
