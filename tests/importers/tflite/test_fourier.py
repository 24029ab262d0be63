"""Fourier transforms and complex numbers, against LiteRT."""

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import assert_matches_litert
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet


def spectrum(net, x, lengths):
    return net.add("RFFT2D", net.input(x), np.int32(lengths), dtype=np.complex64)


def spectrogram(lengths, rows=1):
    net = LiteNet()
    flat = net.add(
        "RESHAPE", spectrum(net, noise(5, rows, 12), lengths), np.int32([5, -1]), dtype=np.complex64
    )
    net.add("SQRT", net.add("COMPLEX_ABS", flat))
    return net


@pytest.mark.parametrize(("lengths", "rows"), [((1, 16), 1), ((4, 8), 3), ((1, 8), 2), ((2, 1024), 1)])
def test_spectrograms(lengths, rows):
    assert_matches_litert(spectrogram(lengths, rows))


def test_complex_numbers_are_moved_measured_and_taken_apart():
    net, as_complex = LiteNet(), {"dtype": np.complex64}
    z = spectrum(net, noise(3, 1, 8), (1, 8))
    z = net.add("SQUEEZE", z, options="Squeeze", squeezeDims=[1], **as_complex)
    z = net.add("RESHAPE", z, np.int32([5, 3]), **as_complex)
    z = net.add("EXPAND_DIMS", z, np.int32([0]), **as_complex)
    stored = net.add("IMAG", np.complex64([1 + 2j, 3 - 4j, 5j]))
    shape = net.add("SHAPE", z, options="Shape", outType=2, dtype=np.int32)
    assert_matches_litert(net, net.add("REAL", z), net.add("MUL", net.add("IMAG", z), stored), shape)


def test_a_magnitude_neither_overflows_nor_vanishes():
    net = LiteNet()
    x = noise(4, 1, 8) * np.float32([1e-28, 1e-15, 1e15, 1e30])[:, None, None]
    net.add("COMPLEX_ABS", spectrum(net, x, (1, 8)))
    assert_matches_litert(net, atol=0)


@pytest.mark.parametrize("lengths", [(0, 8), (1, -1), (2**30, 8), (2**20, 2**20), (8,)])
def test_bad_lengths(lengths):
    net = spectrogram(lengths)
    with pytest.raises(lanewise.ModelError, match=r"RFFT2D .*(samples, not|too large|lengths of shape)"):
        lanewise.load(net.model()).run(net.feeds)


def test_a_part_of_real_numbers_is_refused():
    net = LiteNet()
    net.add("IMAG", net.input(noise(3)), net.input(noise(3)))
    with pytest.raises(lanewise.UnsupportedError, match=r"IMAG .*complex64"):
        lanewise.load(net.model())
