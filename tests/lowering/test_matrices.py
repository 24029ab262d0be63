"""Integer products of two run-time tensors, in whatever layout their factors arrive."""

import numpy as np
import pytest

import lanewise
from tests.support.onnx_models import Net, ints, noise
from tests.support.tflite_models import LiteNet

ONE = np.float32(1)
# Each gives a left factor from a tensor of shape (2, 8, 8, 6), and says what NumPy would make of it.
ARRIVALS = {
    "transposed": (lambda net, x: net.Transpose(x, perm=[0, 1, 3, 2]), lambda x: x.transpose(0, 1, 3, 2)),
    "square": (lambda net, x: net.Transpose(x, perm=[0, 3, 2, 1]), lambda x: x.transpose(0, 3, 2, 1)),
    "matrix": (lambda net, x: net.Transpose(net.Reshape(x, ints(8, -1))), lambda x: x.reshape(8, -1).T),
    "channels": (lambda net, x: net.Transpose(x, perm=[0, 2, 3, 1]), lambda x: x.transpose(0, 2, 3, 1)),
}


def random_integers(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize("arrival", ARRIVALS)
def test_a_left_factor_that_needs_a_copy(arrival, quantised):
    (move, meaning), net = ARRIVALS[arrival], Net()
    a, b = random_integers(2, 8, 8, 6), random_integers(8, 5)
    left, right = move(net, net.input(a)), net.input(b)
    if quantised:
        net.MatMul(net.DequantizeLinear(left, ONE), net.DequantizeLinear(right, ONE))
    else:
        net.MatMulInteger(left, right)
    np.testing.assert_array_equal(lanewise.load(net.model())(a, b), meaning(a).astype(int) @ b)


def test_a_transposed_left_factor_on_16_bit_products(scaling_host):
    net, a, b = Net(), noise(512, 512), noise(512, 512, seed=1)
    net.MatMul(net.Transpose(net.input(a)), net.input(b))
    np.testing.assert_allclose(lanewise.load(net.model(), precision="fast")(a, b), a.T @ b, atol=0.05)


def test_a_dynamic_depth_does_not_overflow():
    net = Net()
    factors = net.input(random_integers(2, 1), [2, "depth"]), net.input(random_integers(1, 3), ["depth", 3])
    net.MatMul(*[net.DequantizeLinear(x, ONE) for x in factors])
    model = lanewise.load(net.model())
    for depth in (20_000, 33_025, 33_026, 70_000, 100):
        found = model(np.full((2, depth), 255, np.uint8), np.full((depth, 3), 255, np.uint8))
        np.testing.assert_allclose(found, 255 * 255 * depth, rtol=1e-3)


def test_a_product_of_no_depth_is_zero():
    net = Net()
    sums = net.MatMulInteger(net.input(random_integers(2, 0)), net.input(random_integers(0, 3)))
    net.Add(sums, net.input(np.int32([2**24 + 1])))
    np.testing.assert_array_equal(lanewise.load(net.model())(*net.feeds.values()), np.full((2, 3), 2**24 + 1))
    lite = LiteNet()
    factors = lite.input(noise(4, 5), dynamic=[1]), lite.input(noise(5, 4), dynamic=[0])
    lite.add("BATCH_MATMUL", *factors, options="BatchMatMul")
    np.testing.assert_array_equal(lanewise.load(lite.model())(noise(4, 0), noise(0, 4)), np.zeros((4, 4)))
