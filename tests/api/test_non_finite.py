"""What docs/services.md says of NaN and infinity."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import lanewise
from tests.support.graphs import fixed_program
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


def test_max_and_min_pass_on_only_the_first_operands_nan():
    net = Net()
    a, b = net.input(floats(nan, 1)), net.input(floats(1, nan))
    model = lanewise.load(net.model(net.Max(a, b), net.Min(a, b), net.Clip(a, floats(0), floats(6))))
    assert_array_equal(model(*net.feeds.values()), [[nan, 1]] * 3)


def test_quantising_saturates():
    assert_array_equal(run("QuantizeLinear", ODD[1:], np.float32(1), np.int8(3)), [127, -128, 3, 2])


def test_reductions_and_pools():
    rows = floats(nan, 1, 2, nan, nan, nan, 1, inf, 2, 1, -inf, 1).reshape(1, 1, 4, 3)
    for found, expected in [
        (run("ReduceMax", rows, ints(3)), [2, -inf, inf, 1]),
        (run("MaxPool", rows, kernel_shape=[1, 3]), [2, -inf, inf, 1]),
        (run("ReduceMin", rows, ints(3)), [1, inf, 1, -inf]),
        (run("ArgMax", rows, axis=3), [2, 0, 1, 0]),
        (run("ReduceSum", rows, ints(3)), [nan, nan, inf, -inf]),
        (run("AveragePool", rows, kernel_shape=[1, 3]), [nan, nan, inf, -inf]),
        (run("Softmax", rows), [*[nan] * 9, 0.5, 0, 0.5]),
    ]:
        assert_allclose(found.ravel(), expected, atol=1e-6)


def test_resizing():
    row, scales = floats(1, 1, inf, 1, 1).reshape(1, 1, 1, 5), floats(1, 1, 1, 2)
    assert_array_equal(run("Resize", row, None, scales), row.repeat(2, axis=3))
    finite = np.isfinite(run("Resize", row, None, scales, mode="linear")).ravel()
    assert_array_equal(np.flatnonzero(~finite), [3, 4, 5, 6])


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


def test_winograd_spoils_up_to_four_pixels_away_and_no_other_image():
    clean = noise(2, 64, 32, 32)
    model = lanewise.load(net_of("Conv", clean, noise(64, 64, 3, 3), pads=[1] * 4).model())
    assert any("winograd" in step.label.lower() for step in fixed_program(model).plan.steps)
    expected = model(clean)
    for place in range(12, 16):
        x = clean.copy()
        x[0, 3, place, place] = inf
        found = model(x)
        near, around = slice(place - 1, place + 2), slice(place - 4, place + 5)
        assert not np.isfinite(found[0, :, near, near]).any()
        found[0, :, around, around] = expected[0, :, around, around]
        assert_array_equal(found, expected)


def test_nothing_lingers_for_the_next_call(dynamic, x):
    model = lanewise.load(dynamic)
    expected = model(x[..., :9, :7])
    assert np.isnan(model(x * np.float32(nan))).all()
    assert_array_equal(model(x[..., :9, :7]), expected)
