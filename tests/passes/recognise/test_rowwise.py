"""Softmax and normalisation as exporters spell them, and look-alikes that must stay as they are."""

import numpy as np
import pytest

from tests.importers.agreement import assert_gives, assert_matches_litert, assert_matches_onnx_runtime
from tests.support.meaning import computing_operators
from tests.support.onnx_models import Net, ints, noise
from tests.support.tflite_models import LiteNet

F = np.float32
SIDE = 12  # every axis has this extent, so that a wrong axis still broadcasts
IMAGE = noise(2, SIDE, SIDE, SIDE) * 3 + 1
GAIN, BIAS, EPSILON = noise(SIDE), noise(SIDE, seed=1), F(0.01)


def mean(net, x, axis=-1):
    return net.ReduceMean(x, axes=[axis])


def deviation(net, x, axis=-1, epsilon=EPSILON):
    return net.Sqrt(net.Add(mean(net, net.Pow(x, F(2)), axis), epsilon))


def layer_norm(net, x, mean_axis=-1, variance_axis=-1, epsilon=EPSILON):
    centred = net.Sub(x, mean(net, x, mean_axis))
    return net.Add(net.Mul(net.Div(centred, deviation(net, centred, variance_axis, epsilon)), GAIN), BIAS)


def centred_twice(net, x):
    centre = mean(net, x, 1)
    return net.Div(net.Sub(x, centre), deviation(net, net.Sub(x, centre), 1))


def distributed(net, x, mean_gain=None):
    centre = mean(net, x)
    inverse = net.Reciprocal(deviation(net, net.Sub(x, centre)))
    scale = net.Mul(inverse, GAIN)
    mean_scale = scale if mean_gain is None else net.Mul(inverse, mean_gain)
    return net.Add(net.Mul(x, scale), net.Sub(BIAS, net.Mul(centre, mean_scale)))


def dropped_axes(net, x):
    return layer_norm(net, net.Sub(x, net.Unsqueeze(net.ReduceMean(x, axes=[3], keepdims=0), ints(2))))


def by_power(net, x):
    return net.Mul(net.Mul(net.Pow(net.Add(EPSILON, mean(net, net.Mul(x, x))), F(-0.5)), GAIN), x)


def unbiased(net, x):
    centred = net.Sub(x, mean(net, x))
    variance = net.Div(net.ReduceSum(net.Mul(centred, centred), ints(-1)), F(SIDE - 1))
    return net.Div(centred, net.Sqrt(net.Add(variance, EPSILON)))


def softmax(net, x, peak_axis=1):
    powers = net.Exp(net.Sub(x, net.ReduceMax(x, axes=[peak_axis])))
    return net.Div(powers, net.ReduceSum(powers, ints(1)))


SPELLINGS = {
    "operator": (lambda net, x: net.LayerNormalization(x, GAIN, BIAS), "NormaliseChannels"),
    "operator on two axes": (
        lambda net, x: net.LayerNormalization(x, noise(SIDE, SIDE), axis=2),
        "Normalise Map",
    ),
    "instance": (lambda net, x: net.InstanceNormalization(x, GAIN, BIAS), "Normalise Map"),
    "primitives": (layer_norm, "NormaliseChannels"),
    "channels first": (centred_twice, "NormaliseChannels"),
    "distributed": (distributed, "NormaliseChannels"),
    "root mean square": (lambda net, x: net.Mul(x, net.Div(F(1), deviation(net, x))), "NormaliseChannels"),
    "negative power": (by_power, "NormaliseChannels"),
    "after a misplaced mean": (dropped_axes, "Reduce Map Map Normalise Map"),
    "mean of another axis": (
        lambda net, x: layer_norm(net, x, mean_axis=2),
        "Reduce Map Map Normalise Map",
    ),
    "softmax": (softmax, "Softmax"),
    "softmax less its peak": (lambda net, x: net.Softmax(net.Sub(x, net.ReduceMax(x, axes=[3]))), "Softmax"),
}
LOOK_ALIKES = {
    "an epsilon for each channel": lambda net, x: layer_norm(net, x, epsilon=abs(GAIN)),
    "another gain for the mean": lambda net, x: distributed(net, x, mean_gain=BIAS),
    "the deviation of another tensor": lambda net, x: net.Div(x, deviation(net, net.Relu(x))),
    "not centred, by a centred deviation": lambda net, x: net.Div(
        x, deviation(net, net.Sub(x, mean(net, x)))
    ),
    "unbiased variance": unbiased,
    "the peak of another axis": lambda net, x: softmax(net, x, peak_axis=2),
}


def operators_of(build, dynamic=False):
    net = Net()
    build(net, net.input(IMAGE, ["batch", SIDE, "height", SIDE] if dynamic else None))
    assert_matches_onnx_runtime(net)
    return computing_operators(net.model(), net.feeds)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling(name, dynamic):
    build, expected = SPELLINGS[name]
    assert operators_of(build, dynamic) == expected


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alike(name):
    operators = operators_of(LOOK_ALIKES[name])
    assert "Normalise" not in operators and "Softmax" not in operators


def test_a_dynamic_axis_is_normalised():
    assert operators_of(lambda net, x: layer_norm(net, x, 2, 2), dynamic=True) == "Normalise Map"


def test_a_large_mean_costs_no_precision():
    net, x = Net(), np.tile(np.arange(64, dtype=F), (1, 5, 1))
    net.LayerNormalization(net.input(x + 2**16), np.ones(64, F))
    expected = (x - x.mean()) / x.std()
    assert_gives(net.model(), net.feeds, {net.nodes[-1].output[0]: expected})


@pytest.mark.parametrize(("axes", "expected"), [((3,), "NormaliseChannels"), ((1, 2), "Normalise Map")])
def test_as_tensorflow_spells_it(axes, expected):
    net = LiteNet()
    x = net.input(IMAGE)

    def lite_mean(x):
        return net.add("MEAN", x, np.array(axes, np.int32), options="Reducer", keepDims=True)

    def times(a, b):
        return net.add("MUL", a, b, options="Mul")

    centre = lite_mean(x)
    variance = lite_mean(net.add("SQUARED_DIFFERENCE", x, centre))
    scale = times(net.add("RSQRT", net.add("ADD", variance, np.array(EPSILON), options="Add")), GAIN)
    net.add("ADD", times(x, scale), net.add("SUB", BIAS, times(centre, scale), options="Sub"), options="Add")
    assert_matches_litert(net)
    assert computing_operators(net.model(), net.feeds) == expected
