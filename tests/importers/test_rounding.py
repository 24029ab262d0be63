"""Where the last bit decides an answer, it must be the one that ONNX Runtime or LiteRT gives."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto

import lanewise
from tests.support.onnx_models import Net, floats, ints, noise, runtime_session
from tests.support.tflite_models import LiteNet, litert_session

F = np.float32
WHOLE = np.arange(1, 1025, dtype=F)


def assert_equal_bits(net, *outputs):
    model = net.model(*outputs)
    expected = (runtime_session if isinstance(net, Net) else litert_session)(model)(net.feeds)
    with warnings.catch_warnings(action="ignore"), lanewise.load(model) as loaded:
        found = loaded.run(net.feeds)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def then_trained(net, x):
    """Hides `x` from the caller behind trained weights that lose nothing: one product, and no sum."""
    return net.MatMul(net.Reshape(x, ints(-1, 1)), noise(1, 1))


READERS = {
    "floor": lambda net, q: then_trained(net, net.Floor(q)),
    "ceil": lambda net, q: then_trained(net, net.Ceil(net.Neg(q))),
    "round": lambda net, q: then_trained(net, net.Round(net.Add(q, F(0.5)))),
    "sign": lambda net, q: then_trained(net, net.Sign(net.Sub(q, F(7)))),
    "threshold": lambda net, q: then_trained(net, net.ThresholdedRelu(net.Neg(net.Sub(q, F(8))))),
    "cast": lambda net, q: then_trained(net, net.Cast(net.Cast(q, to=TensorProto.INT32), to=1)),
    "comparison": lambda net, q: then_trained(net, net.Where(net.Less(q, F(7)), F(1), F(2))),
    "argmax": lambda net, q: net.ArgMax(net.Concat(q, WHOLE[None], axis=0), axis=0),
    "far off": lambda net, q: then_trained(net, net.Floor(net.ReduceMax(net.Transpose(q), axes=[1]))),
    "fallback": lambda net, q: net.Mod(q, F(1), fmod=1),
    "caller": lambda net, q: q,
}


@pytest.mark.parametrize("reader", READERS)
def test_a_quotient_and_its_reader(reader):
    net = Net()
    assert_equal_bits(net, READERS[reader](net, net.Div(net.input(WHOLE[None] * 61), F(61))))


@pytest.mark.parametrize("kind", ["Div", "Mul"])
def test_a_scale_stays_out_of_a_box_filter(kind):
    net, mask = Net(), (noise(1, 1, 30, 30) > -1.5).astype(F)
    count = net.Conv(net.input(mask), np.ones((1, 1, 7, 7), F))
    assert_equal_bits(net, net.Floor(net.add(kind, count, F(49 if kind == "Div" else 0.1))))


def test_a_quotient_is_exact_before_a_box_filter():
    net = Net()
    quotient = net.Div(net.input(np.full((1, 1, 6, 6), 41, F)), F(41))
    assert_equal_bits(net, net.Floor(net.Conv(quotient, np.ones((1, 1, 2, 2), F))))


def test_a_small_shift_is_not_lost_in_a_sum():
    net = Net()
    edges = net.Conv(net.input(np.ones((1, 1, 6, 6), F)), floats(1, -1).reshape(1, 1, 1, 2))
    assert_equal_bits(net, net.Reciprocal(net.Add(edges, F(1e-8))))


def test_a_product_is_rounded_before_a_sum():
    net = Net()
    assert_equal_bits(net, net.Ceil(net.Add(net.Mul(net.input(WHOLE * 10), F(0.1)), -WHOLE)))


MEANS = {
    "axis": lambda net, x: net.ReduceMean(x, axes=[3]),
    "image": lambda net, x: net.GlobalAveragePool(x),
    "window": lambda net, x: net.AveragePool(x, kernel_shape=[1, 41]),
    "padded window": lambda net, x: net.AveragePool(x, kernel_shape=[7, 7], pads=[3] * 4),
    "inputs": lambda net, x: net.Mean(*[x] * 7),
}


@pytest.mark.parametrize("kind", MEANS)
def test_the_mean_of_equal_numbers_is_that_number(kind):
    net, x = Net(), np.tile(WHOLE[:64, None, None], (1, 1, 7, 61))
    MEANS[kind](net, net.input(x))
    with lanewise.load(net.model()) as model:
        found = model(x)
    np.testing.assert_array_equal(found, np.broadcast_to(x[..., :1, :1], found.shape))


def test_whole_powers():
    net = Net()
    bases, exponents = np.meshgrid(floats(2, 3, -3, 4, 9, 10), np.arange(16, dtype=F))
    powers = net.Pow(net.input(bases), net.input(exponents))
    roots = net.Pow(net.input(WHOLE[:200] ** 2), F(1.5))
    assert_equal_bits(net, powers, net.Cast(roots, to=TensorProto.INT32))


def test_the_level_of_a_power_of_two():
    net = Net()
    assert_equal_bits(net, net.Floor(net.Div(net.Log(net.input(2 ** WHOLE[:24])), F(np.log(2)))))


def test_the_tails_of_gelu():
    net = Net(20)
    x = net.input(floats(-1e30, -1e9, -1e3, -30, 30, 1e3, 1e9, 1e30))
    assert_equal_bits(net, net.Gelu(x), net.Erf(x))


@pytest.mark.parametrize("kind", ["FLOOR_MOD", "FLOOR_DIV"])
@pytest.mark.parametrize("divisor", [41, 0.1, -7])
def test_floored_division(kind, divisor):
    net = LiteNet()
    net.add(kind, net.input(np.concatenate([WHOLE, -WHOLE, WHOLE * F(1e20)])), np.array(divisor, F))
    assert_equal_bits(net)


def test_a_vector_along_one_axis_normalises_to_one():
    net = LiteNet()
    net.add("L2_NORMALIZATION", net.input(WHOLE[:, None] * floats(0, 1, 0)), options="L2Norm")
    assert_equal_bits(net)
