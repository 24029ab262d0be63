"""The operators that run in NumPy, against LiteRT."""

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import assert_matches_litert
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet


def spectrogram(lengths=(1, 16), rows=1):
    net = LiteNet()
    spectrum = net.add("RFFT2D", net.input(noise(5, rows, 12)), np.int32(lengths), dtype=np.complex64)
    flat = net.add("RESHAPE", spectrum, np.int32([5, -1]), dtype=np.complex64)
    net.add("SQRT", net.add("COMPLEX_ABS", flat))
    return net


@pytest.mark.parametrize(("lengths", "rows"), [((1, 16), 1), ((4, 8), 3), ((1, 8), 2)])
def test_spectrograms(lengths, rows):
    assert_matches_litert(spectrogram(lengths, rows), fallback="warn")


def test_the_fallback_warns_or_is_refused():
    with pytest.warns(match="in NumPy: COMPLEX_ABS, RFFT2D$"):
        lanewise.load(spectrogram().model())
    with pytest.raises(lanewise.UnsupportedError, match=r"RFFT2D \(first at .*; COMPLEX_ABS"):
        lanewise.load(spectrogram().model(), fallback="error")


def test_complex_numbers_are_moved_and_taken_apart():
    net = LiteNet()
    z = net.add("RFFT2D", net.input(noise(3, 1, 8)), np.int32([1, 8]), dtype=np.complex64)
    z = net.add("SQUEEZE", z, options="Squeeze", squeezeDims=[1], dtype=np.complex64)
    net.add("ATAN2", net.add("IMAG", z), net.add("ABS", net.add("REAL", z)))
    assert_matches_litert(net, fallback="warn")


@pytest.mark.parametrize("axis", [-1, 1])
def test_integer_operators(axis):
    net = LiteNet()
    x = net.add("BITWISE_XOR", net.input(np.int32([[0, 3, -1], [2, 9, 1]])), np.int32([1]), dtype=np.int32)
    net.add("ONE_HOT", x, np.array(4, np.int32), *np.float32([[5], [-2]]), options="OneHot", axis=axis)
    assert_matches_litert(net, fallback="warn")


@pytest.mark.filterwarnings("ignore:these operators")
@pytest.mark.parametrize(("lengths", "message"), [((0, 8), "at lengths"), ((2**20, 2**20), "too large")])
def test_bad_lengths(lengths, message):
    net = spectrogram(lengths)
    with pytest.raises(lanewise.ModelError, match=f"RFFT2D .*{message}"):
        lanewise.load(net.model()).run(net.feeds)
