"""What docs/services.md says of NaN and infinity."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import lanewise
from tests.support.onnx_models import Net, floats, ints, noise, runtime_session

ODD = floats(nan, inf, -inf, 0, -1)


def net_of(kind, *inputs, **attributes):
    """The first input arrives at run time."""
    net = Net(opset=18)
    net.add(kind, net.input(inputs[0]), *inputs[1:], **attributes)
    return net


def run(kind, *inputs, **attributes):
    return lanewise.load(net_of(kind, *inputs, **attributes).model())(inputs[0])


@pytest.mark.parametrize(
    "kind", ["Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Exp", "Log", "Sqrt", "Erf"]
)
def test_activations(kind):
    net = net_of(kind, ODD)
    assert_allclose(run(kind, ODD), *runtime_session(net.model())(net.feeds).values(), atol=1e-6)


def test_max_and_min_pass_on_nan_from_either_side():
    net = Net()
    a, b = net.input(floats(nan, 1)), net.input(floats(1, nan))
    model = lanewise.load(net.model(net.Max(a, b), net.Min(a, b), net.Clip(a, floats(0), floats(6))))
    assert_array_equal(model(*net.feeds.values()), [[nan, nan], [nan, nan], [nan, 1]])


def test_quantising_saturates():
    assert_array_equal(run("QuantizeLinear", ODD[1:], np.float32(1), np.int8(3)), [127, -128, 3, 2])


def test_reductions_and_pools():
    rows = floats(nan, 1, 2, nan, nan, nan, 1, inf, 2, 1, -inf, 1).reshape(1, 1, 4, 3)
    for found, expected in [
        (run("ReduceMax", rows, ints(3)), [2, nan, inf, 1]),
        (run("MaxPool", rows, kernel_shape=[1, 3]), [2, nan, inf, 1]),
        (run("ReduceMin", rows, ints(3)), [1, nan, 1, -inf]),
        (run("ArgMax", rows, axis=3), [2, 0, 1, 0]),
        (run("ReduceSum", rows, ints(3)), [nan, nan, inf, -inf]),
        (run("AveragePool", rows, kernel_shape=[1, 3]), [nan, nan, inf, -inf]),
        (run("Softmax", rows), [*[nan] * 9, 0.5, 0, 0.5]),
    ]:
        assert_allclose(found.ravel(), expected, atol=1e-6)


@pytest.mark.parametrize("taps", [2, 3, 9, 20])
def test_a_maximum_is_nan_where_its_window_has_nothing_else(taps):
    x = noise(1, 19, 20, 20)
    x[0, 3], x[0, 18, 4:15, 5:17], x[0, 7], x[0, 8, ::2, 1::3] = nan, nan, -inf, nan
    padded = np.pad(x, [(0, 0), (0, 0), (0, taps // 2), (0, taps // 2)], constant_values=nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (taps, taps), (2, 3))
    found = run("MaxPool", x, kernel_shape=[taps] * 2, pads=[0, 0, taps // 2, taps // 2])
    assert_array_equal(found, np.fmax.reduce(windows, (4, 5)))


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (1, 2)])
def test_an_extreme_is_nan_where_its_row_has_nothing_else(axes):
    x = noise(5, 19, 37)
    x[4, 7], x[0, 9], x[2], x[:, 3] = inf, -inf, nan, nan
    assert_array_equal(run("ReduceMax", x, ints(*axes)), np.fmax.reduce(x, axes, keepdims=True))
    assert_array_equal(run("ReduceMin", x, ints(*axes)), np.fmin.reduce(x, axes, keepdims=True))


def test_resizing():
    row, scales = floats(1, 1, inf, 1, 1).reshape(1, 1, 1, 5), floats(1, 1, 1, 2)
    assert_array_equal(run("Resize", row, None, scales), row.repeat(2, axis=3))
    for image in (row, np.tile(row, (1, 16, 2, 1))):
        found = run("Resize", image, None, scales, mode="linear")
        assert_array_equal(found[0, -1, -1], [1, 1, 1, inf, inf, inf, inf, 1, 1, 1])


@pytest.mark.parametrize("value", [nan, inf])
@pytest.mark.parametrize(
    ("kind", "weights", "attributes"),
    [
        ("Conv", (5, 10, 1, 1), {}),
        ("Conv", (5, 10, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
        ("Conv", (6, 5, 3, 3), {"group": 2, "pads": [1] * 4}),
        ("Conv", (10, 1, 3, 3), {"group": 10, "pads": [1] * 4}),
        ("ConvTranspose", (10, 3, 2, 2), {"strides": [2, 2]}),
        ("MatMul", (12, 7), {}),
    ],
)
def test_a_product_is_spoilt_only_where_its_window_covers_the_value(kind, weights, attributes, value):
    x = noise(2, 10, 12, 12)
    x[0, 9, 5, 11] = value
    net = net_of(kind, x, noise(*weights), **attributes)
    (expected,) = runtime_session(net.model())(net.feeds).values()
    assert_allclose(lanewise.load(net.model())(x), expected, atol=1e-4)


@pytest.mark.parametrize("value", [nan, inf])
@pytest.mark.parametrize(
    ("taps", "stride", "outputs"), [(3, 2, 1), (5, 2, 3), (9, 4, 3), (6, 2, 4), (5, 3, 2)]
)
def test_a_transposed_convolution_to_few_channels_spoils_only_its_window(taps, stride, outputs, value):
    x = noise(1, 32, 20, 20)
    x[0, 9, 5, 11] = x[0, 1, 19, 0] = value
    weights = noise(32, outputs, taps, taps) / 8
    net = net_of("ConvTranspose", x, weights, noise(outputs), strides=[stride] * 2, pads=[1, 0, 2, 1])
    (expected,) = runtime_session(net.model())(net.feeds).values()
    assert_allclose(lanewise.load(net.model())(x), expected, atol=1e-4)


@pytest.mark.parametrize("factor", [-1000.1, -1e9, np.finfo(np.float32).min])
def test_a_mask_from_a_count_is_exact(factor):
    net, mask = Net(), (noise(1, 1, 12, 12) > -1.5).astype(np.float32)
    missing = net.Sub(np.float32(9), net.Conv(net.input(mask), np.ones((1, 1, 3, 3), np.float32)))
    net.Conv(net.Sigmoid(net.Mul(missing, np.float32(factor))), noise(8, 1, 1, 1))
    (expected,) = runtime_session(net.model())(net.feeds).values()
    assert_allclose(lanewise.load(net.model())(mask), expected, atol=1e-6)


def test_powers_of_minus_infinity():
    net = Net()
    net.Pow(net.input(floats(-inf)), net.input(floats(1.5, -1.5, 3, -3, 2)))
    assert_array_equal(lanewise.load(net.model())(*net.feeds.values()), [inf, 0, -inf, 0, inf])


def test_an_infinite_scale_is_not_folded_into_weights():
    net = Net()
    scaled = net.Div(net.Conv(net.input(noise(1, 8, 3, 3)), noise(2, 8, 1, 1)), floats(0, 1).reshape(2, 1, 1))
    net.Conv(net.Tanh(scaled), noise(3, 2, 1, 1))
    (expected,) = runtime_session(net.model())(net.feeds).values()
    assert_allclose(lanewise.load(net.model())(*net.feeds.values()), expected, atol=1e-5)


def test_nothing_lingers_for_the_next_call(dynamic, x):
    model = lanewise.load(dynamic)
    expected = model(x[..., :9, :7])
    assert np.isnan(model(x * np.float32(nan))).all()
    assert_array_equal(model(x[..., :9, :7]), expected)
