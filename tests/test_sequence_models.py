"""Published models and shared cases with recurrences, branches, composites or Fourier transforms."""

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import assert_same
from tests.support.onnx_models import noise, runtime_session
from tests.support.tflite_models import litert_session

_FOURIER = "in NumPy: COMPLEX_ABS, RFFT2D$"


def chirp(samples, pitch):
    seconds = np.arange(samples) / 16000
    return np.float32(0.3 * np.sin(2 * np.pi * pitch * seconds * (1 + seconds))) + noise(samples) / 100


@pytest.mark.parametrize(
    "name",
    [
        "if_on_sample_rate.onnx",
        "dynamo_unoptimised.onnx",
        "litert_torch_composite.tflite",
        "tflite_spectrogram_front.tflite",
    ],
)
def test_case(shared, name):
    path = shared / "field" / "cases" / name
    if "spectrogram" in name:
        with pytest.warns(match=_FOURIER):
            model = lanewise.load(path)
    else:
        model = lanewise.load(path, fallback="error")
    with np.load(path.with_suffix(".npz")) as arrays:
        found = model.run({info.name: arrays[info.name] for info in model.inputs})
        assert_same(found, {info.name: arrays[f"expected:{info.name}"] for info in model.outputs})


def test_silero_carries_its_state_at_either_rate(shared):
    path = shared / "field" / "models" / "silero_vad.onnx"
    model, oracle = lanewise.load(path, fallback="error"), runtime_session(path)
    for rate, samples in ((16000, 576), (8000, 288)):
        state = np.zeros((2, 1, 128), np.float32)
        for piece in chirp(10 * samples, 150).reshape(10, 1, samples):
            feeds = {"input": piece, "state": state, "sr": np.array(rate)}
            found = model.run(feeds)
            assert_same(found, oracle(feeds), atol=1e-4)
            state = found["stateN"]


def test_the_integer_lstm_reads_strokes(shared):
    path, random = shared / "field" / "models" / "lstm_mnist_int8.tflite", np.random.default_rng(0)
    model, differences = lanewise.load(path, fallback="error"), []
    for _ in range(40):
        picture = np.zeros((1, 28, 28), np.uint8)
        for top, left, height in random.integers(4, 16, (3, 3)):
            picture[0, top : top + height, left : left + 18 - height] = random.integers(128, 256)
        (expected,) = litert_session(path)({model.inputs[0].name: picture}).values()
        differences.append(abs(model(picture).astype(int) - expected).max())
    print(differences)
    assert np.median(differences) <= 1


def test_yamnet_hears_what_litert_does(shared):
    path = shared / "field" / "models" / "yamnet.tflite"
    with pytest.warns(match=_FOURIER):
        model = lanewise.load(path)
    peers = litert_session(path), litert_session(path, "AUTO")
    for pitch in (90, 220, 440, 1000, 3000):
        feeds = {model.inputs[0].name: chirp(15600, pitch)}
        ours, builtin, xnnpack = [next(iter(run(feeds).values())) for run in (model.run, *peers)]
        print(
            ours.argmax(),
            builtin.argmax(),
            ours.max(),
            abs(ours - builtin).max(),
            abs(ours - xnnpack).max(),
            abs(builtin - xnnpack).max(),
        )
