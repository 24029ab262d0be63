"""Weights travel as small as the model has them, and come out as `load` packs them."""

from dataclasses import replace
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import lanewise
from lanewise.compiler.pipeline import plan_graph
from lanewise.exporting.web import files
from lanewise.exporting.web.encodings import smallest_encoding
from lanewise.graph.node import constant
from tests.kernels.cases import dense_convolution, depthwise_convolution, winograd_convolution
from tests.kernels.integer_cases import integer_convolution
from tests.support.guarded import contents_of
from tests.support.onnx_models import Net, filters, noise, runtime_session
from tests.web.twins import only_plan

_SHAPE = (70, 66, 3, 3)  # with a narrower last panel, and a partial block of inputs


def convolved(net, weights, **attributes):
    return net.Conv(net.input(noise(1, _SHAPE[1], 16, 16)), weights, pads=[1] * 4, **attributes)


def widened(net, array):
    return net.Cast(array, to=TensorProto.FLOAT)


def integers(dtype, low, high):
    return np.random.default_rng(0).integers(low, high + 1, _SHAPE).astype(dtype)


def winograd(net):
    convolved(net, filters(*_SHAPE))


def halves_with_a_batch_norm(net):
    y = convolved(net, widened(net, filters(*_SHAPE).astype(np.float16)), strides=[2, 2])
    net.BatchNormalization(y, *[abs(noise(_SHAPE[0], seed=seed)) + 1 for seed in range(4)])


def bfloats(net):
    weights = net.constant(filters(*_SHAPE).astype(ml_dtypes.bfloat16))
    convolved(net, widened(net, weights))


def transposed_halves(net):
    weights = widened(net, filters(64, 40, 4, 4).astype(np.float16))
    net.ConvTranspose(net.input(noise(1, 64, 5, 5)), weights, strides=[2, 2])


def dequantised_bytes(net):
    convolved(net, net.DequantizeLinear(integers(np.int8, -127, 127), abs(noise(_SHAPE[0])) / 2000, axis=0))


def nibbles(net):
    convolved(net, net.DequantizeLinear(integers(ml_dtypes.int4, -8, 7), np.float32(0.01)))


def quantised(net):
    scale, zero = np.float32(1 / 32), np.uint8(120)
    x = net.QuantizeLinear(net.input(noise(1, _SHAPE[1], 9, 9)), scale, zero)
    weights = integers(np.uint8, 0, 255), np.float32(1 / 2048), np.uint8(100)
    net.QLinearConv(x, scale, zero, *weights, np.float32(1 / 8), zero)


def tied_embeddings(net):
    table = net.constant(noise(500, 64))
    net.MatMul(net.Gather(table, net.input(np.int64([3, 499, 7]))), net.Transpose(table))


def pruned(net):
    convolved(net, np.where(noise(*_SHAPE, seed=1) > 1, filters(*_SHAPE), np.float32(0)))


@pytest.mark.parametrize(
    ("build", "precision", "share"),
    [
        (winograd, "float32", 1.05),
        (halves_with_a_batch_norm, "float32", 1.05),
        pytest.param(winograd, "fast", 1.2, marks=pytest.mark.slow),
        pytest.param(pruned, "float32", 0.25, marks=pytest.mark.slow),
        *[
            pytest.param(build, "float32", 1.05, marks=pytest.mark.slow)
            for build in (bfloats, transposed_halves, dequantised_bytes, nibbles, quantised, tied_embeddings)
        ],
    ],
)
def test_weights_are_expanded_on_loading(node, build, precision, share, tmp_path):
    build(net := Net(21))
    model = net.model()
    lanewise.export(model, tmp_path, target="wasm", threads=1, precision=precision)
    assert (tmp_path / "model.weights").stat().st_size < share * model.ByteSize()
    ((name, expected),) = runtime_session(model)(net.feeds).items()
    for relaxed in (True, False):
        with node.load(tmp_path, relaxed=relaxed) as ours:
            limit = abs(expected).max() * (1e-3 if precision == "fast" else 1e-5)
            np.testing.assert_allclose(ours.run(net.feeds)[name], expected, rtol=0, atol=limit, strict=True)


@pytest.mark.slow
def test_winograds_filters_take_little_more_memory_than_they_fill(node, tmp_path):
    """Four times the weights, and those once more. Each layer is expanded in several parts."""
    net = Net(21)
    x = net.input(noise(1, 250, 24, 24))
    for seed in range(3):
        x = net.Conv(x, filters(250, 250, 3, 3, seed=seed), pads=[1] * 4)
    with mock.patch.object(files, "script_files", wraps=files.script_files) as script_files:
        lanewise.export(model := net.model(), tmp_path, target="wasm", threads=1)
    memory, size = script_files.call_args.args[1], model.ByteSize()
    assert 5 * size < memory.free < 5.2 * size and memory.expanding_end < memory.free + size
    with node.load(tmp_path) as ours:
        np.testing.assert_allclose(ours.run(net.feeds)[x], runtime_session(model)(net.feeds)[x], atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_arrives(node, dtype, tmp_path):
    net, values = Net(21), np.arange(1 << 16, dtype=np.uint16).view(dtype)
    expected = np.where(np.isnan(values), np.float32("nan"), values.astype(np.float32))
    net.Mul(net.input(np.ones(len(values), np.float32)), expected)
    lanewise.export(net.model(), tmp_path, target="wasm", threads=1)
    assert (tmp_path / "model.weights").stat().st_size < 1.01 * values.nbytes
    with node.load(tmp_path) as ours:
        (found,) = ours.run(net.feeds).values()
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


@pytest.mark.parametrize(
    ("values", "size"),
    [
        (np.float32([0, 127, -128]), 3),
        (np.float32([0, 255, 1]), 3),
        (np.float32([-0.0, 1, 2]), 6),
        (np.int64([-32768, 5, 300]), 6),
        (np.int64([1 << 40, 0, 1]), 24),
        (np.float32([1e-30, 0.1, np.inf]), 12),
        (np.float32([0] * 7998 + [-0.0, 0.1]), 1012),
        (np.int8([-8, 7, 1] * 1001), 1502),
        (np.float32([126, 127] * 2000), 500),
    ],
)
def test_an_encoding_is_exact(values, size):
    encoding = smallest_encoding(values)
    assert encoding.size == size
    assert encoding.decode(*map(constant, encoding.arrays)).value().tobytes() == values.tobytes()


@pytest.mark.slow
@pytest.mark.parametrize(("product", "precision"), [(None, "fast"), ("relaxed_udot", "float32")])
@pytest.mark.parametrize(
    "family", [dense_convolution, depthwise_convolution, winograd_convolution, integer_convolution]
)
def test_the_pieces_of_a_constant_are_all_of_it(family, product, precision):
    with only_plan(product) as target:
        plans = [plan_graph(graph, replace(target, precision=precision), 1) for graph in family(target.lanes)]
    for buffer in [buffer for plan in plans for buffer in plan.constants]:
        expected, found = contents_of(buffer), np.zeros(buffer.size, np.uint8)
        for piece, node in buffer.pieces():
            piece.within(found)[...] = node.value() if node else piece.within(expected)
        np.testing.assert_array_equal(found, expected)


def test_a_cast_of_a_constant_that_does_not_fit_gives_what_load_gives(node, tmp_path):
    net, halves = Net(21), np.float16([6e4, -6e4, 3] * 2000)
    wrapped = net.Cast(net.Mul(widened(net, halves), np.float32(1e6)), to=TensorProto.INT16)
    y = net.Mul(net.input(np.ones(len(halves), np.float32)), widened(net, wrapped))
    lanewise.export(model := net.model(), tmp_path, target="wasm", threads=1)
    with node.load(tmp_path) as ours:
        np.testing.assert_array_equal(ours.run(net.feeds)[y], lanewise.load(model).run(net.feeds)[y])
