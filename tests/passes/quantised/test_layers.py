"""Single layers in each form that files have, against their engines, on products of 16 and of 8 bits."""

import numpy as np
import pytest

from lanewise.compiler.pipeline import plan_graph
from tests.importers.agreement import assert_same
from tests.kernels.integer_cases import extreme
from tests.support.guarded import on_host, run_guarded
from tests.support.meaning import traced_graph
from tests.support.onnx_models import Net, noise, runtime_session
from tests.support.tflite_models import LiteNet, litert_session

F, U8, I8 = np.float32, np.uint8, np.int8
pytestmark = pytest.mark.parametrize(
    "target", ["dotprod", *[pytest.param(name, marks=pytest.mark.slow) for name in ("avx2", "avxvnni")]]
)


def random_integers(dtype, *shape):
    return extreme(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape).astype(dtype)


def scales(count):
    return np.linspace(0.004, 0.011, count, dtype=F)


def assert_agrees(model, feeds, expected, target, integer=True, **tolerances):
    graph, target = traced_graph(model, feeds), on_host(target)
    found = run_guarded(graph, [feeds[x.op.name] for x in graph.inputs], target)
    assert_same(dict(zip(expected, found, strict=True)), expected, **tolerances)
    for ours, theirs in zip(found, expected.values(), strict=True):
        assert len(np.unique(theirs)) > 10
        if theirs.dtype == np.int32:
            np.testing.assert_array_equal(ours, theirs)
    assert any("int" in step.arithmetic for step in plan_graph(graph, target, 1).steps) == integer


def like_onnx_runtime(net, target, *outputs, **options):
    model = net.model(*outputs)
    assert_agrees(model, net.feeds, runtime_session(model)(net.feeds), target, **options)


def like_litert(net, target, **options):
    model = net.model()
    assert_agrees(model, net.feeds, litert_session(model, "BUILTIN_REF")(net.feeds), target, **options)


@pytest.mark.parametrize(
    ("kind", "shape", "group", "dtype"),
    [
        ("Conv", (9, 6, 3, 3), 1, U8),
        ("Conv", (9, 6, 1, 1), 1, I8),
        ("Conv", (10, 3, 3, 2), 2, I8),
        ("Conv", (12, 1, 3, 3), 6, U8),
        ("ConvTranspose", (6, 7, 3, 3), 1, I8),
    ],
)
def test_qdq_convolutions(target, kind, shape, group, dtype):
    net, axis = Net(), int(kind == "ConvTranspose")
    x = net.DequantizeLinear(net.input(random_integers(dtype, 2, 6, 7, 9)), F(0.02), dtype(101))
    scale, zeros = scales(shape[axis]), random_integers(dtype, shape[axis])
    weights = net.DequantizeLinear(random_integers(dtype, *shape), scale, zeros, axis=axis)
    bias = net.DequantizeLinear(extreme(-9999, 9999, len(scale)).astype(np.int32), scale * F(0.02), axis=0)
    y = net.add(kind, x, weights, bias, group=group, pads=[1, 0, 0, 1], strides=[1, 2])
    net.QuantizeLinear(net.Relu(y), F(0.21), dtype(7))
    like_onnx_runtime(net, target, step=1, integer=group < 6)  # depthwise sums are exact in float32


def test_qlinear_convolution(target):
    net = Net()
    x, weights = (
        (net.input(random_integers(U8, 1, 5, 8, 9)), F(0.02), U8(255)),
        (random_integers(U8, 7, 5, 3, 3), F(0.01), U8(3)),
    )
    net.QLinearConv(*x, *weights, F(0.9), U8(255), np.arange(7, dtype=np.int32) * 999, pads=[1] * 4)
    like_onnx_runtime(net, target, step=1)


@pytest.mark.parametrize("constant", [True, False])
def test_qlinear_matrix_product(target, constant):
    net, b = Net(), random_integers(U8, 37, 19)
    a = net.input(random_integers(U8, 2, 11, 37)), F(0.02), U8(120)
    net.QLinearMatMul(
        *a, b if constant else net.input(b), scales(19), random_integers(U8, 19), F(0.4), U8(128)
    )
    like_onnx_runtime(net, target, step=1)


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("zero_shape", [(), (5,), (2, 5, 1)])
def test_matmul_integer_is_exact_beyond_float32(target, constant, zero_shape):
    net = Net()
    a, b = extreme(200, 255, 2, 5, 1001).astype(U8), extreme(90, 127, 1001, 9).astype(I8)
    a_zero, b_zero = np.asarray(extreme(0, 40, *zero_shape), U8), extreme(-128, -99, 9).astype(I8)
    y = net.MatMulInteger(net.input(a), b if constant else net.input(b), a_zero, b_zero)
    by_row = a_zero[:, None] if a_zero.ndim == 1 else a_zero
    expected = (a.astype(np.int64) - by_row) @ (b.astype(np.int64) - b_zero)
    assert expected.min() > 2**24
    assert_agrees(net.model(), net.feeds, {y: expected.astype(np.int32)}, target)


def test_conv_integer_is_exact_beyond_float32(target):
    net = Net()
    x, weights = extreme(200, 255, 1, 71, 5, 6).astype(U8), extreme(200, 255, 5, 71, 3, 3).astype(U8)
    net.ConvInteger(net.input(x), weights, net.input(np.array(3, U8)), U8(1), pads=[1] * 4)
    like_onnx_runtime(net, target)


@pytest.mark.parametrize("kind", ["ConvInteger", "MatMulInteger"])
def test_dynamic_quantisation(target, kind):
    net = Net()
    x, scale, zero = net.DynamicQuantizeLinear(net.input(noise(2, 5, 6, 7) + F(0.5)), outputs=3)
    if kind == "ConvInteger":
        sums = net.ConvInteger(x, random_integers(U8, 9, 5, 3, 3), zero, U8(117), pads=[1] * 4)
    else:
        sums = net.MatMulInteger(x, random_integers(U8, 7, 9), zero, U8(117))
    net.Mul(net.Cast(sums, to=1), net.Mul(scale, F(0.01)))
    like_onnx_runtime(net, target)


@pytest.mark.parametrize("misfit", ["16 bits", "scales by channel", "blocks"])
def test_what_fits_no_product_runs_in_float(target, misfit):
    net, dtype = Net(21), np.int16 if misfit == "16 bits" else I8
    grid = (scales(8), random_integers(I8, 8)) if misfit == "scales by channel" else (F(1e-3), dtype(5))
    x = net.DequantizeLinear(net.input(random_integers(dtype, 9, 8)), *grid, axis=1)
    if misfit == "blocks":
        weights = net.DequantizeLinear(
            random_integers(I8, 8, 6), scales(12).reshape(2, 6), axis=0, block_size=4
        )
    else:
        weights = net.DequantizeLinear(random_integers(I8, 8, 6), F(0.01))
    net.MatMul(x, weights)
    like_onnx_runtime(net, target, integer=False)


def test_quantised_values_that_are_an_output_and_are_read_on_two_grids(target):
    net = Net()
    x = net.QuantizeLinear(net.input(noise(1, 5, 6, 7)), F(2**-6), U8(99))
    weights = net.DequantizeLinear(random_integers(I8, 4, 5, 3, 3), F(0.01))
    views = [net.DequantizeLinear(x, F(0.02), U8(zero)) for zero in (99, 250)]
    results = [net.Conv(view, weights, pads=[1] * 4) for view in views]
    pooled = net.MaxPool(x, kernel_shape=[2, 2])
    like_onnx_runtime(net, target, x, pooled, views[1], *results)


_STRIDES = {"strideH": 2, "strideW": 1}
_LITE_LAYERS = {
    "CONV_2D": ((9, 3, 3, 5), 0, {"options": "Conv2D", **_STRIDES}),
    "DEPTHWISE_CONV_2D": ((1, 3, 3, 10), 3, {"options": "DepthwiseConv2D", "depthMultiplier": 2, **_STRIDES}),
    "FULLY_CONNECTED": ((9, 5), 0, {"options": "FullyConnected"}),
    "TRANSPOSE_CONV": ((9, 3, 3, 5), 0, {"options": "TransposeConv", **_STRIDES}),
}


@pytest.mark.parametrize("dtype", [I8, U8])
@pytest.mark.parametrize("kind", _LITE_LAYERS)
def test_tflite_layers(target, kind, dtype):
    net, (shape, axis, fields) = LiteNet(), _LITE_LAYERS[kind]
    x = net.input(random_integers(dtype, 2, 7, 8, 5), (0.02, 77))
    scale, zero = (scales(shape[axis]), [0] * shape[axis]) if dtype == I8 else (F(0.01), 151)
    weights = net.constant(
        np.maximum(random_integers(dtype, *shape), dtype(-127 * (dtype == I8))), (scale, zero), axis
    )
    steps = extreme(-9999, 9999, shape[axis]).astype(np.int32)
    bias = net.constant(steps, (scale * F(0.02), np.zeros_like(zero)))
    inputs = (np.int32([2, 14, 8, 9]), weights, x) if kind == "TRANSPOSE_CONV" else (x, weights)
    net.add(kind, *inputs, bias, dtype=dtype, grid=(0.13, 100), **fields)
    like_litert(net, target, step=1, integer=kind != "DEPTHWISE_CONV_2D")


def test_tflite_product_of_two_inputs(target):
    net = LiteNet()
    a, b = (
        net.input(random_integers(I8, 2, 9, 13), (0.02, -128)),
        net.input(random_integers(I8, 2, 13, 11), (0.01, 30)),
    )
    net.add("BATCH_MATMUL", a, b, options="BatchMatMul", dtype=I8, grid=(0.3, 4))
    like_litert(net, target, step=1)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED"])
def test_hybrid_layers(target, kind, asymmetric, batch):
    net, (shape, _, fields) = LiteNet(), _LITE_LAYERS[kind]
    shape, is_conv = (16, *shape[1:]), kind == "CONV_2D"
    x = noise(batch, 6, 7, 5) if is_conv else noise(batch, 5)
    x = ((x.T + F(0.5)) * F([1, 10, 0.1][:batch])).T
    grid = (scales(16), [0] * 16) if asymmetric and is_conv else (0.01, 0)
    weights = net.constant(random_integers(I8, *shape).clip(-127), grid)
    own = {} if is_conv else {"asymmetricQuantizeInputs": asymmetric}
    net.add(kind, net.input(np.ascontiguousarray(x)), weights, noise(16), **fields, **own)
    like_litert(net, target, atol=1e-4)


@pytest.mark.parametrize("pattern", ["int8_*", "uint8_*", "qlinearconv_*", "convinteger_*"])
def test_cases_from_the_field(shared, target, pattern):
    paths = [path for path in (shared / "field/cases").glob(pattern) if path.suffix != ".npz"]
    assert paths
    for path in paths:
        with np.load(path.with_suffix(".npz")) as file:
            feeds = dict(file)
        expected = [feeds.pop(key) for key in list(feeds) if key.startswith("expected:")]
        graph = traced_graph(path, feeds)
        found = run_guarded(graph, [feeds[x.op.name] for x in graph.inputs], on_host(target))
        for ours, theirs in zip(found, expected, strict=True):
            tolerances = (1e-4, 1e-5) if theirs.dtype == F else (0, 0)
            np.testing.assert_allclose(ours, theirs, *tolerances, strict=True, err_msg=path.name)


def test_bytes_that_are_dequantised_between_two_transposes(target):
    net = Net()
    x = net.add("Transpose", net.input(random_integers(U8, 1, 3, 9, 9)), perm=[0, 2, 3, 1])
    x = net.add("Transpose", net.add("DequantizeLinear", x, F(0.02), U8(100)), perm=[0, 3, 1, 2])
    net.add("Conv", x, net.add("DequantizeLinear", random_integers(I8, 8, 3, 3, 3), F(0.01)))
    like_onnx_runtime(net, target)
