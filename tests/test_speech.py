"""Two published voices run with no fallback, and give ONNX Runtime's sound.

Where a model's sound follows from its inputs, waveforms are compared. Where noise or rounding decides it,
spectrograms are, and ours must be about as near to ONNX Runtime's as its own are to each other.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import lanewise
from tests.support.availability import require, require_module
from tests.support.onnx_models import noise, runtime_session

pytestmark = pytest.mark.slow

PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
SENTENCES = (
    "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.",  # noqa: RUF001
    "həlˈoʊ wˈɜːld, hˌaʊ ɑːɹ juː?",  # noqa: RUF001
    "ʃiː sˈɛlz sˈiːʃɛlz baɪ ðə ʃˈɔːɹ.",  # noqa: RUF001
)
# Kokoro's last layers read the spectrum of a tone that it makes, as magnitudes and phases.
TONE = "/decoder/decoder/generator/Reshape_3_output_0"
SPECTRUM = "/decoder/decoder/generator/STFT_output_0"
PHASES = "/decoder/decoder/generator/Where_1_output_0"


def downloaded(repository, file):
    download = require_module("huggingface_hub").hf_hub_download
    try:
        return Path(download(repository, file))
    except OSError as error:
        require(False, f"needs {repository} from the Hugging Face hub: {error}")


def relative_error(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def band_levels(sound):
    """In decibels, for each frame and each of 32 bands that widen with their pitch."""
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 1024)[::256]
    power = abs(np.fft.rfft(frames * np.hanning(1024))) ** 2
    bands = np.add.reduceat(power, np.geomspace(8, 512, 32, endpoint=False).astype(int), axis=1)
    return 10 * np.log10(bands + bands.max() * 1e-8)


def spectral_distance(a, b):
    assert a.shape == b.shape
    return abs(band_levels(a) - band_levels(b)).mean()


def sound_of(run, feeds):
    return next(iter(run(feeds).values()))


@pytest.fixture(scope="module")
def piper():
    path = downloaded(*PIPER)
    with lanewise.load(path, fallback="error") as model:
        yield model.run, runtime_session(path)


def piper_feeds(sentence, noise_scale):
    """The durations get no noise, so that all runs are of one length."""
    codes = json.loads(downloaded(PIPER[0], f"{PIPER[1]}.json").read_bytes())["phoneme_id_map"]
    ids = np.int64([[code for symbol in "_".join(f"^{sentence}$") for code in codes[symbol]]])
    return {"input": ids, "input_lengths": np.int64([ids.size]), "scales": np.float32([noise_scale, 1, 0])}


def test_piper_without_noise_gives_the_same_waveform(piper):
    for sentence in SENTENCES:
        ours, theirs = [sound_of(run, piper_feeds(sentence, 0)) for run in piper]
        assert theirs.std() > 0.01 and relative_error(ours, theirs) < 1e-3


def test_piper_with_noise_varies_as_it_does_there(piper):
    feeds = piper_feeds(SENTENCES[0], 0.667)
    ours, theirs = [[sound_of(run, feeds) for _ in range(6)] for run in piper]
    usual = np.mean(list(map(spectral_distance, theirs, theirs[1:])))
    for others in (theirs, ours[1:]):
        assert np.mean(list(map(spectral_distance, ours, others))) == pytest.approx(usual, rel=0.15)


def kokoro_feeds(seed):
    """Noise stands in for a voice's style. Three times as much gives a sound far beyond full scale."""
    codes = json.loads(downloaded(KOKORO[0], "tokenizer.json").read_bytes())["model"]["vocab"]
    ids = np.int64([[0, *[codes[symbol] for symbol in SENTENCES[seed]], 0]])
    return {"input_ids": ids, "style": noise(1, 256, seed=seed) * np.float32(0.03), "speed": np.float32([1])}


@pytest.fixture(scope="module")
def kokoro_oracle():
    model = onnx.load(downloaded(*KOKORO))
    model.graph.output.extend([onnx.ValueInfoProto(name=name) for name in (TONE, SPECTRUM, PHASES)])
    return runtime_session(model, optimised=True)


@pytest.fixture(scope="module")
def kokoro_given_phases():
    model = onnx.load(downloaded(*KOKORO))
    model.graph.node.remove(next(node for node in model.graph.node if PHASES in node.output))
    model.graph.input.append(helper.make_tensor_value_info(PHASES, onnx.TensorProto.FLOAT, (1, 11, None)))
    model.graph.output.append(onnx.ValueInfoProto(name=SPECTRUM))
    return model


def test_kokoro_gives_the_same_waveform_from_the_same_phases(kokoro_oracle, kokoro_given_phases):
    """Many of the bins hold little but rounding errors, whose phases no two engines share."""
    feeds = kokoro_feeds(1)
    expected = kokoro_oracle(feeds)
    with lanewise.load(kokoro_given_phases.SerializeToString(), fallback="error") as model:
        found = model.run(feeds | {PHASES: expected[PHASES]})
    assert relative_error(found[SPECTRUM], expected[SPECTRUM]) < 0.01
    assert relative_error(found["waveform"], expected["waveform"]) < 0.01


def exact_phases(tone):
    frames = np.lib.stride_tricks.sliding_window_view(tone.astype(float), 20, axis=1)[:, ::5]
    return np.float32(np.angle(np.fft.rfft(frames * np.hanning(21)[:20])).swapaxes(1, 2).copy())


def test_kokoro_as_published_differs_little_more_than_rounding_makes_it(kokoro_oracle, kokoro_given_phases):
    """ONNX Runtime's sound moves if the style changes in its fifth digit, and more if its STFT is exact."""
    given_phases, distances = runtime_session(kokoro_given_phases, optimised=True), []
    with lanewise.load(downloaded(*KOKORO), fallback="error") as model:
        for feeds in map(kokoro_feeds, range(len(SENTENCES))):
            ours, results = sound_of(model.run, feeds), kokoro_oracle(feeds)
            nudged = sound_of(kokoro_oracle, feeds | {"style": feeds["style"] * np.float32(1 + 1e-5)})
            exact = sound_of(given_phases, feeds | {PHASES: exact_phases(results[TONE])})
            theirs = results["waveform"]
            pairs = (ours, theirs), (exact, theirs), (ours, exact), (nudged, theirs)
            distances.append([spectral_distance(*pair) for pair in pairs])
    ours_to_theirs, exact_to_theirs, ours_to_exact, nudged_to_theirs = np.mean(distances, axis=0)
    assert ours_to_theirs < 1.5 * exact_to_theirs
    assert ours_to_exact < 1.5 * nudged_to_theirs
