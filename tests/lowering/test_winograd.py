"""Winograd's method must keep each input within the windows that cover it, as the direct method does."""

import numpy as np
import pytest

from lanewise.compiler.pipeline import plan_graph
from lanewise.tuning.chooser import Chooser
from tests.support.graphs import traced
from tests.support.guarded import EVERY_TARGET, assert_same_bits, on_host, run_guarded
from tests.support.onnx_models import Net, filters, noise, runtime_session

SHAPE = 2, 19, 14, 17
ODD_VALUES = np.nan, np.inf, -np.inf, -1e9, 1e38, -32768


class Tiles(Chooser):
    def __init__(self, size, int16=False):
        self.wanted = size, int16

    def pick(self, decision, costs, margin=1.0):
        if decision == "method":
            return next(
                method for method in costs if (method.winograd, method.format.is_lossy) == self.wanted
            )
        return super().pick(decision, costs, margin)


def layer(pads, channels_last=False):
    net = Net()
    x = net.input(noise(*SHAPE).transpose(0, 2, 3, 1).copy() if channels_last else noise(*SHAPE))
    image = net.Transpose(x, perm=[0, 3, 1, 2]) if channels_last else x
    y = net.Neg(net.Conv(image, filters(21, SHAPE[1], 3, 3), noise(21), pads=pads))
    return net.model(net.Transpose(y, perm=[0, 2, 3, 1]) if channels_last else y)


@pytest.mark.parametrize("name", EVERY_TARGET)
@pytest.mark.parametrize(("size", "pads", "channels_last"), [(2, [1] * 4, True), (4, [2, 0, 1, 1], False)])
def test_an_odd_value_reaches_only_its_windows(name, size, pads, channels_last):
    model, target = layer(pads, channels_last), on_host(name, cache_bytes=16 << 10)
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    (graph,), oracle = traced(model, noise(*SHAPE).transpose(order).shape), runtime_session(model)
    assert "winograd" in str(plan_graph(graph, target, 1, Tiles(size)).steps)
    for value in ODD_VALUES:
        x = noise(*SHAPE)
        x[0, 3, 5, 6] = x[0, 18, 13, 16] = x[1, 0, 0, 0] = x[1, 17, 8:, :7] = value
        x = x.transpose(order).copy()
        found = run_guarded(graph, [x], target, chooser=Tiles(size))
        (expected,) = oracle({"x0": x}).values()
        (without,) = oracle({"x0": np.where(np.abs(x) < 10, x, np.float32(0))}).values()
        is_clean, scale = expected == without, abs(value) if np.isfinite(value) else 10
        np.testing.assert_allclose(found[0][is_clean], expected[is_clean], rtol=0, atol=1e-4)
        np.testing.assert_allclose(found[0], expected, rtol=0, atol=1e-5 * scale)
        assert_same_bits(run_guarded(graph, [x], target, 3, at_end=False, chooser=Tiles(size)), found)


@pytest.mark.parametrize("int16", [False, True])
def test_a_window_of_zeros_gives_exactly_the_bias(int16):
    x = noise(*SHAPE)
    x[..., 3:6, 6:9] = 0
    (graph,), target = traced(layer([1] * 4), SHAPE), on_host("avx2", precision="fast")
    (found,) = run_guarded(graph, [x], target, chooser=Tiles(4, int16))
    np.testing.assert_array_equal(found[..., 4, 7], [-noise(21)] * 2)


@pytest.mark.portable
def test_a_pruned_filter_that_misses_a_huge_value_is_not_spoilt():
    net, x = Net(), noise(*SHAPE)
    x[:, 3] = -1e9
    net.Conv(
        net.input(x), filters(32, SHAPE[1], 3, 3) * (noise(32, SHAPE[1], 3, 3, seed=1) > 0), pads=[1] * 4
    )
    (graph,), (expected,) = traced(net.model(), SHAPE), runtime_session(net.model())(net.feeds).values()
    (found,), is_clean = run_guarded(graph, [x], on_host("avx2"), chooser=Tiles(4)), abs(expected) < 100
    assert is_clean.any()
    np.testing.assert_allclose(found[is_clean], expected[is_clean], rtol=0, atol=1e-4)


def test_16_bit_products_keep_no_data_within_its_windows_too():
    x, model = noise(*SHAPE), layer([1] * 4)
    x[:, 3, 2::5, 3::6] = -999
    (graph,), oracle = traced(model, SHAPE), runtime_session(model)
    (expected,), (without,) = oracle({"x0": x}).values(), oracle({"x0": noise(*SHAPE)}).values()
    (found,) = run_guarded(graph, [x], on_host("avx2", precision="fast"), chooser=Tiles(4, int16=True))
    most = 2**7 * 2e-4  # the widest range that is left unrepaired, times the usual error
    np.testing.assert_allclose(found[expected == without], without[expected == without], rtol=0, atol=most)
