"""Where code lands in memory must not matter. LLVM's own loader made Windows processes crash on these."""

import mmap

import numpy as np
import pytest

import lanewise
from lanewise.settings import usable_targets
from tests.support.onnx_models import Net, noise

pytestmark = pytest.mark.portable


def test_lone_operators_with_many_constants(monkeypatch):
    x = np.abs(noise(1, 16, 32, 32))
    for target in reversed(usable_targets()):
        monkeypatch.setenv("LANEWISE_TARGET", target)
        power, mish = Net(), Net()
        power.Pow(power.input(x), np.float32(1.7))
        mish.Mish(mish.input(x))
        for net, expected in ((power, x**1.7), (mish, x * np.tanh(np.log1p(np.exp(x))))):
            np.testing.assert_allclose(lanewise.load(net.model(), 1)(x), expected, rtol=1e-5)


def test_code_is_loaded_on_both_sides_of_three_gigabytes():
    """Untouched pages cost nothing. The small blocks fill the gaps that later code could otherwise take."""
    x, first = noise(1, 8, 9, 9), Net()
    first.Relu(first.input(x))
    lanewise.load(first.model(), 1)
    held = [np.empty(size, np.uint8) for size in [1 << 30] * 3 + [1 << 20] * 1000]
    held += [mmap.mmap(-1, 1 << 16) for _ in range(3000)]
    for taps in range(1, 5):
        net, weights = Net(), noise(8, 8, taps, 2) / 8
        net.Tanh(net.Conv(net.input(x), weights))
        windows = np.lib.stride_tricks.sliding_window_view(x, (taps, 2), (2, 3))
        expected = np.tanh(np.einsum("nchwij,ocij->nohw", windows, weights))
        np.testing.assert_allclose(lanewise.load(net.model(), 2)(x), expected, atol=1e-5)
