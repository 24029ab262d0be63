"""What runs in NumPy."""

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import assert_matches_litert
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet, litert_session


def test_complex_numbers_enter_and_leave_a_model():
    net = LiteNet()
    z = net.input(np.complex64(noise(3, 4) + 1j * noise(3, 4, seed=1)))
    moved = net.add("RESHAPE", z, np.int32([2, 6]), dtype=np.complex64)
    spectrum = net.add("RFFT2D", net.add("COMPLEX_ABS", moved), np.int32([2, 8]), dtype=np.complex64)
    model = net.model(moved, spectrum)
    with pytest.warns(match="in NumPy: .*reading a complex64 tensor, writing a complex64 tensor$"):
        found = lanewise.load(model).run(net.feeds)
    for name, expected in litert_session(model)(net.feeds).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-5, strict=True)
    with pytest.raises(lanewise.UnsupportedError, match=r"reading a complex64 tensor \(first at input"):
        lanewise.load(model, fallback="error")


@pytest.mark.parametrize("axis", [-1, 1])
def test_integer_operators(axis):
    net = LiteNet()
    x = net.add("BITWISE_XOR", net.input(np.int32([[0, 3, -1], [2, 9, 1]])), np.int32([1]), dtype=np.int32)
    net.add("ONE_HOT", x, np.array(4, np.int32), *np.float32([[5], [-2]]), options="OneHot", axis=axis)
    assert_matches_litert(net)
