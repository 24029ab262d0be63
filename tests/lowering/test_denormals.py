"""A tiny number that guards a logarithm or a divisor must do so wherever the compiler puts it."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import lanewise
from lanewise.compiler.pipeline import plan_graph
from lanewise.targets import TARGETS
from tests.support.graphs import traced
from tests.support.onnx_models import Net, filters, floats, noise
from tests.support.tflite_models import LiteNet

TINY = np.float32(1e-38)
SILENCE = np.zeros((1, 16, 6, 6), np.float32)
PRODUCERS = {
    "nothing": lambda net, x: x,
    "convolution": lambda net, x: net.Conv(x, filters(16, 16, 3, 3), pads=[1] * 4),
    "depthwise": lambda net, x: net.Conv(x, filters(16, 1, 3, 3), group=16),
    "weights": lambda net, x: net.MatMul(x, filters(6, 6)),
    "matrices": lambda net, x: net.MatMul(x, x),
    "pool after a product": lambda net, x: net.MaxPool(
        net.Conv(x, filters(16, 16, 1, 1)), kernel_shape=[2, 2]
    ),
}
GUARDS = {
    "log": lambda net, y: net.Log(net.Add(y, TINY)),
    "log of a maximum": lambda net, y: net.Log(net.Max(y, np.float32(1e-45))),
    "log, later": lambda net, y: net.Log(net.ReduceMax(net.Add(y, TINY), axes=[2])),
    "log, then weights": lambda net, y: net.Conv(net.Log(net.Add(y, TINY)), filters(8, 16, 1, 1)),
    "divisor": lambda net, y: net.Div(y, net.Add(y, TINY)),
    "given by the caller": lambda net, y: net.Log(net.Add(y, net.input(floats(1e-40)))),
    "left to the caller": lambda net, y: net.Add(y, TINY),
    "given by and left to the caller": lambda net, y: net.Add(y, net.input(floats(1e-40))),
    "a tiny power": lambda net, y: net.Exp(net.Sub(y, np.float32(90))),
}


def assert_as_the_reference(net):
    """Not ONNX Runtime, whose softmax flushes denormals on some processors."""
    (expected,) = ReferenceEvaluator(net.model()).run(None, net.feeds)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(lanewise.load(net.model())(*net.feeds.values()), expected, rtol=1e-4)


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_tiny_number_keeps_zero_away(producer, guard):
    net = Net()
    GUARDS[guard](net, PRODUCERS[producer](net, net.input(SILENCE)))
    assert_as_the_reference(net)


@pytest.mark.parametrize(("kind", "expected"), [("FLOOR_DIV", -1), ("FLOOR_MOD", 1)])
def test_a_tiny_negative_product_is_below_zero(kind, expected):
    net, x = LiteNet(), np.full((1, 4, 4), 1e-20, np.float32)
    product = net.add("BATCH_MATMUL", net.input(x), net.input(-x))
    net.add(kind, product, np.array(1, np.float32))
    np.testing.assert_array_equal(lanewise.load(net.model())(x, -x), np.full(x.shape, expected))


@pytest.mark.portable
def test_the_log_of_a_tiny_probability():
    net = Net()
    net.Log(net.Softmax(net.input(floats(0, 90, 89))))
    assert_as_the_reference(net)


@pytest.mark.parametrize("after_softmax", [False, True])
def test_a_guarded_log_inside_attention(after_softmax):
    net, queries = Net(), noise(2, 16, 8) * 30
    queries[0, 0] = 0
    scores = net.MatMul(net.input(queries), net.input(noise(2, 8, 16)))
    if after_softmax:
        weights = net.Log(net.Add(net.Softmax(scores), TINY))
    else:
        weights = net.Softmax(net.Log(net.Add(net.Relu(scores), TINY)))
    net.MatMul(weights, net.input(abs(noise(2, 16, 8))))
    assert_as_the_reference(net)


def test_a_target_that_always_flushes_refuses_the_guard():
    net = Net()
    GUARDS["log, then weights"](net, PRODUCERS["convolution"](net, net.input(SILENCE)))
    (graph,) = traced(net.model(), SILENCE.shape)
    with pytest.raises(lanewise.UnsupportedError, match=r"Add 'n1'.*zero on armv7"):
        plan_graph(graph, TARGETS["armv7"], 1)
