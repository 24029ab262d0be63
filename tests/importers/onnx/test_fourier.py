"""Fourier transforms against NumPy's in float64, and their windows against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

import lanewise
from lanewise.settings import host_target
from tests.exporting.fenced import FencedExport
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime
from tests.support.onnx_models import Net, noise

slow = pytest.mark.slow
WINDOWS = ("HannWindow", "HammingWindow", "BlackmanWindow")


def as_complex(x):
    return x.astype(float) @ np.array([1, 1j])[: x.shape[-1]]


def as_parts(z):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], axis=-1)


def numpy_dft(x, axis=1, length=None, inverse=0, onesided=0):
    z = as_complex(x)
    function = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    return as_parts(function(z.real if function is np.fft.rfft else z, length, axis % x.ndim))


def numpy_stft(x, step, window, onesided=1):
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), len(window), axis=1)[:, ::step]
    return as_parts(np.fft.fft(frames * window)[..., : len(window) // 2 + 1 if onesided else None])


def assert_close(found, expected):
    """A transform's errors are a share of its result's level, whatever each bin holds."""
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(found, expected, 0, 4e-6 * np.sqrt(np.mean(expected**2)))


def run(net, **options):
    with lanewise.load(net.model(), fallback="error", **options) as model:
        return model(*net.feeds.values())


def dft(x, axis=1, length=None, shape=None, opset=17, **attributes):
    net = Net(opset)
    inputs = net.input(x, shape), None if length is None else np.int64(length)
    if opset < 20:
        net.DFT(*inputs, axis=axis, **attributes)
    else:
        net.DFT(*inputs, np.int64(axis), **attributes)
    return net


KINDS = {
    "real": (1, {}),
    "one-sided": (1, {"onesided": 1}),
    "complex": (2, {}),
    "inverse": (2, {"inverse": 1}),
    "inverse of real": (1, {"inverse": 1}),
    "inverse one-sided": (2, {"inverse": 1, "onesided": 1}),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("samples", "length"),
    [
        (7, None),
        (50, 36),
        (600, 1000),
        *[pytest.param(*x, marks=slow) for x in [(2, 1), (9, 21), (521, None), (700, 2 * 521), (4096, None)]],
    ],
)
def test_each_kind_of_transform(kind, samples, length):
    parts, attributes = KINDS[kind]
    x = noise(3, samples, parts)
    assert_close(run(dft(x, length=length, **attributes)), numpy_dft(x, length=length, **attributes))


@slow
@pytest.mark.parametrize("samples", [65536, 65537, 480_000])
def test_long_transforms(samples):
    x = noise(1, samples, 1)
    assert_close(run(dft(x, onesided=1)), numpy_dft(x, onesided=1))


@pytest.mark.parametrize(("opset", "axis"), [(17, 0), (17, -2), (20, 1), (20, -4)])
def test_any_axis(opset, axis):
    x = noise(4, 5, 6, 2)
    net = dft(x, axis, opset=opset)
    assert_gives(net.model(), net.feeds, {"t0_0": np.float32(numpy_dft(x, axis))})


@pytest.mark.parametrize("opset", [17, 20])
def test_the_default_axis(opset):
    net = Net(opset)
    net.DFT(net.input(noise(2, 4, 8, 1)))
    assert_matches_onnx_runtime(net)


@slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [None, 100])
def test_an_open_number_of_samples(kind, length):
    parts, attributes = KINDS[kind]
    net = dft(noise(2, 9, parts), length=length, shape=("batch", "samples", parts), **attributes)
    with lanewise.load(net.model(), fallback="error") as model:
        for samples in (9, 2, 30, 131, 200, 256):
            x = noise(2, samples, parts)
            assert_close(model(x), numpy_dft(x, length=length, **attributes))


@pytest.mark.parametrize("length", [8, 1024])
def test_empty_tensors(length):
    assert run(dft(noise(0, length, 1))).shape == (0, length, 2)
    np.testing.assert_array_equal(run(dft(noise(2, 0, 1), length=length)), np.zeros((2, length, 2)))


def stft(x, step, window, length=None, **attributes):
    net = Net()
    signal = net.input(x, ("batch", "samples", *x.shape[2:]))
    net.STFT(signal, np.int64(step), window, None if length is None else np.int64(length), **attributes)
    return net


@pytest.mark.parametrize(
    ("parts", "length", "step", "onesided"),
    [(1, 400, 160, 1), (1, 9, 20, 0), (2, 12, 8, 0), pytest.param(1, 2048, 441, 1, marks=slow)],
)
def test_frames_of_a_signal_of_any_length(parts, length, step, onesided):
    window = noise(length)
    net = stft(noise(1, length, parts), step, window, onesided=onesided)
    with lanewise.load(net.model(), fallback="error") as model:
        for samples in (length + 3 * step + 1, length + 5 * step - 1, length):
            x = noise(2, samples, parts)
            assert_close(model(x), numpy_stft(x, step, window, onesided))


@pytest.mark.parametrize("length", [None, 16])
def test_a_signal_of_rank_2_with_no_window(length):
    x = noise(2, 40)
    assert_close(run(stft(x, 3, None, length)), numpy_stft(x[..., None], 3, np.ones(length or 40)))


def test_a_signal_of_rank_2_in_float64_takes_the_fallback():
    assert_matches_onnx_runtime(stft(noise(2, 40).astype(float), 3, np.hanning(16)), fallback="warn")


def test_the_step_and_the_window_may_be_data():
    net, x = Net(), noise(1, 60, 1)
    net.STFT(net.input(x), net.input(np.array(4)), net.input(noise(16)))
    with lanewise.load(net.model(), fallback="error") as model:
        for step in (4, 7):
            window = noise(16, seed=step)
            assert_close(model(x, np.array(step), window), numpy_stft(x, step, window))


def test_nan_reaches_only_the_frames_that_hold_it():
    x = noise(1, 100, 1)
    x[0, 42] = np.nan
    spoiled = np.isnan(run(stft(x, 8, noise(20)))).any(axis=(0, 2, 3))
    assert np.flatnonzero(spoiled).tolist() == [3, 4, 5]


@pytest.mark.parametrize("length", [256, 512, pytest.param(4096, marks=slow)])
def test_quiet_bins_beside_a_loud_tone_are_kept_even_when_fast(length):
    """The noise is 80 dB below the tone. Blackman's window is negative at its ends, by rounding."""
    x = np.float32(np.sin(np.arange(40 * length) * 0.3))[None, :, None] + noise(1, 40 * length, 1) / 10_000
    window = np.float32(np.blackman(length))
    net = stft(x, length // 4, window)
    found, expected = run(net), numpy_stft(x, length // 4, window)
    np.testing.assert_array_equal(run(net, precision="fast"), found)
    assert np.median(abs(np.log(abs(as_complex(found)) / abs(as_complex(expected))))) < 1e-3


@pytest.mark.parametrize("kind", WINDOWS)
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows_of_fixed_and_open_size(kind, periodic):
    net = Net()
    size = net.Squeeze(net.Shape(net.input(noise(33), ("samples",))))
    assert_matches_onnx_runtime(net, *[net.add(kind, x, periodic=periodic) for x in (size, np.int32(10))])


def mel(*numbers, **attributes):
    net = Net()
    matrix = net.MelWeightMatrix(*np.int64(numbers[:3]), *np.float32(numbers[3:]), **attributes)
    return net, matrix


@pytest.mark.parametrize("numbers", [(80, 400, 16000, 0, 8000), (10, 255, 44100, 300, 9000)])
def test_mel_weights(numbers):
    net, matrix = mel(*numbers)
    net.MatMul(net.input(noise(3, numbers[1] // 2 + 1)), matrix)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize("numbers", [(80, 799, 16000, 20, 7600), (40, 799, 16000, 300, 7600)])
def test_mel_weights_whose_edge_falls_on_a_bin(numbers):
    net, matrix = mel(*numbers)
    net.Mul(net.input(noise(1)), matrix)
    assert_matches_onnx_runtime(net)


def test_a_window_of_another_type_is_left_to_the_fallback():
    net = Net()
    net.HannWindow(net.input(np.array(8)), output_datatype=TensorProto.DOUBLE)
    assert_matches_onnx_runtime(net, fallback="warn")
    with pytest.raises(lanewise.UnsupportedError, match="HannWindow with a result of another type"):
        run(net)


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (dft(noise(1, 8, 3)), "must be 1 for a real or 2 for a complex signal"),
        (dft(noise(1, 8, 2), onesided=1), "must be 1 for a real signal"),
        (dft(noise(1, 8, 2), axis=-1), "holds the real and imaginary parts"),
        (dft(noise(1, 8, 2), length=0), "samples, not 0"),
        (dft(noise(1, 8, 2), length=2**40), "samples, not"),
        (dft(noise(1, 8, 2), length=[4, 4]), "dft_length must be one number"),
        (stft(noise(1, 8, 1), 0, noise(4)), "0 apart"),
        (stft(noise(1, 8, 1), 2, noise(9)), "frames of 9 samples"),
        (stft(noise(1, 8, 1), 2, noise(4), 6), "the window has 4 samples, but frame_length is 6"),
        (stft(noise(1, 8, 1), 2, noise(2, 2)), "a window of"),
        (mel(8, 16, 8000, 0, 6000)[0], "not a range of frequencies"),
        (mel(2**40, 16, 8000, 0, 4000)[0], "cannot make"),
    ],
)
def test_broken_models(net, message):
    with pytest.raises(lanewise.ModelError, match=message):
        run(net)


def test_a_negative_real_bin_lies_just_above_the_axis_unless_the_length_is_a_power_of_two():
    """That is where the atan2 that PyTorch exports needs it, to give the phase that PyTorch does."""
    for length, sign in ((20, 1), (1200, 1), (16, 0)):
        x = np.resize(np.float32([-3, -1]), (1, length, 1))
        assert np.sign(run(dft(x, onesided=1))[0, [0, -1]]).tolist() == [[-1, sign]] * 2


@slow
@pytest.mark.parametrize(
    ("net", "expected", "samples"),
    [
        (stft(noise(1, 400, 1), 160, noise(400)), lambda x: numpy_stft(x, 160, noise(400)), range(400, 4000)),
        (
            stft(noise(1, 1024, 1), 441, noise(1024)),
            lambda x: numpy_stft(x, 441, noise(1024)),
            range(1024, 5000),
        ),
        (dft(noise(1, 9, 1), shape=("batch", "samples", 1)), numpy_dft, range(40, 150)),
    ],
)
def test_a_range_of_lengths_is_compiled_and_exported(net, expected, samples, tmp_path):
    shapes = {"x0": (range(1, 3), samples, 1)}
    compiled = lanewise.load_compiled(
        lanewise.compile(net.model(), tmp_path / "net.lanewise", shapes=shapes, threads=1)
    )
    with FencedExport(net.model(), tmp_path, host_target().name, shapes=shapes) as exported:
        for batch, count in ((1, samples[0]), (2, samples[len(samples) // 2]), (1, samples[-1])):
            x = noise(batch, count, 1)
            for found in (compiled(x), *exported.run({"x0": x})):
                assert_close(found, expected(x))


def test_a_single_bin_gives_a_real_signal_of_no_samples():
    net = Net(20)
    net.DFT(net.input(noise(3, 1, 2)), inverse=1, onesided=1)
    assert_matches_onnx_runtime(net)
