"""Products of two run-time tensors under precision "fast", between protected pages."""

import numpy as np
import pytest
from onnx import TensorProto

import lanewise
from lanewise.graph.operators.arithmetic import MatMul
from lanewise.shapes.sizes import unfixed
from tests.kernels.formats.test_dynamic_int16 import BOUNDS, OnInt16
from tests.support.graphs import graph_of, tensor
from tests.support.guarded import on_host, run_guarded
from tests.support.onnx_models import Net, noise


def fast(a, b, target="avx2", threads=1):
    left = tensor(*a.shape[:-2], unfixed(a.shape[-2]), a.shape[-1])
    graph, chooser = graph_of(MatMul(), left, tensor(*b.shape)), OnInt16()
    (found,) = run_guarded(graph, [a, b], on_host(target, precision="fast"), threads, chooser=chooser)
    assert chooser.taken
    return found


def assert_near(found, a, b, bound=BOUNDS[0]):
    a, b = a.astype(float), b.astype(float)
    lengths = np.linalg.norm(a, axis=-1, keepdims=True) * np.linalg.norm(b, axis=-2, keepdims=True)
    assert (abs(found - a @ b) <= bound * lengths).all()


@pytest.mark.parametrize("target", ["avx2", pytest.param("avx512vnni", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("left", "right"), [((2, 3, 7, 45), (3, 45, 37)), ((30, 64), (64, 16))])
def test_the_error_is_bounded_and_the_bits_are_the_same_on_any_threads(left, right, target):
    a, b = noise(*left), noise(*right)
    a[..., 1, 5] *= 1e4
    found = fast(a, b, target)
    assert_near(found, a, b)
    np.testing.assert_array_equal(fast(a, b, target, threads=3), found)


@pytest.mark.parametrize(("left", "right"), [(1e-30, 1e30), (1e30, 1e-10), (1e-15, 1e-10), (0, 1)])
def test_any_magnitude_keeps_its_digits(left, right):
    a, b = noise(30, 64) * np.float32(left), noise(64, 16) * np.float32(right)
    assert_near(fast(a, b), a, b)


def test_the_largest_sums_do_not_overflow():
    a, b = np.ones((3, 4096), np.float32), np.full((4096, 16), -1, np.float32)
    assert_near(fast(a, b), a, b, bound=4096**0.5 / 32_000)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_spoil_only_their_row_and_column(value):
    a, b = noise(30, 64), noise(64, 16)
    expected = fast(a, b)
    a[4, 9] = b[63, 2] = value
    expected[4] = expected[:, 2] = np.nan
    np.testing.assert_array_equal(fast(a, b), expected)


@pytest.mark.parametrize(
    ("side", "is_mask", "int16"), [(512, False, True), (64, False, False), (512, True, False)]
)
def test_only_large_products_are_quantised_and_never_masks(side, is_mask, int16, scaling_host):
    net = Net()
    x = net.input(noise(side, side))
    if is_mask:
        x = net.Cast(net.Greater(x, np.float32(0)), to=TensorProto.FLOAT)
    net.MatMul(x, net.Transpose(x))
    steps = lanewise.load(net.model(), precision="fast").profile(net.feeds)
    assert any("int16" in step.arithmetic for step in steps) == int16
