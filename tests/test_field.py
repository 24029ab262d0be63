"""Detectors, recurrent models and converters' output from the field, which are not in the project."""

from itertools import product

import numpy as np
import pytest
from PIL import Image

import lanewise
from tests.exporting.machines import build, launcher, run_sample
from tests.importers.agreement import assert_gives, assert_same, assert_streams_match_litert, two_streams
from tests.support.onnx_models import noise, runtime_session
from tests.support.tflite_models import LiteNet, litert_session

SSD, MOVENET = "ssd_mobilenet_v1_u8.tflite", "movenet_lightning_int8.tflite"
_HEADS = ("topk_end_to_end_head.onnx", "ssd_postprocess_regular_nms.tflite")
# These need a signature or a shape, and are tested with those options.
_WITH_OPTIONS = ("tflite_fixed_size_resized", "tflite_shuffled_outputs", "tflite_two_signatures")
_TOLERANCES = {"tflite_hybrid_lstm": 1e-3}  # LiteRT rounds its hidden state to 8 bits


def case(path):
    with np.load(path.with_suffix(".npz")) as arrays:
        feeds = {key: arrays[key] for key in arrays if not key.startswith("expected:")}
        return feeds, {key.partition(":")[2]: arrays[key] for key in arrays if key not in feeds}


def astronaut(shared, side):
    with Image.open(shared / "images/astronaut.png") as photo:
        return np.array(photo.convert("RGB").resize((side, side)))[None]


def chirp(samples, pitch):
    seconds = np.arange(samples) / 16000
    return np.float32(0.3 * np.sin(2 * np.pi * pitch * seconds * (1 + seconds))) + noise(samples) / 100


def natively(path, x):
    """The feeds of a model of one input, and its outputs."""
    with lanewise.load(path, fallback="error") as model:
        feeds = {model.inputs[0].name: x}
        return feeds, model.run(feeds)


@pytest.mark.parametrize("folder", ["cases", "more"])
def test_every_case_gives_its_peers_answer(shared, subtests, folder):
    models = [path for path in sorted((shared / "field" / folder).iterdir()) if path.suffix != ".npz"]
    paths = [path for path in models if path.with_suffix(".npz").exists() and path.stem not in _WITH_OPTIONS]
    assert len(paths) > len(_WITH_OPTIONS)
    for path in paths:
        with subtests.test(path.stem):
            assert_gives(path, *case(path), atol=_TOLERANCES.get(path.stem, 1e-5))


def test_nemos_front_end_gives_onnx_runtimes_features(shared):
    """They are normalised logarithms, in which both engines' rounding of the quietest bins shows."""
    path = shared / "field/more/asr_nemo_mel.onnx"
    model, oracle = lanewise.load(path, fallback="error"), runtime_session(path)
    for samples in (16000, 23456):
        waves = np.stack([chirp(samples, 150), chirp(samples, 900)])
        feeds = {"waveforms": waves, "waveforms_lens": np.int64([samples, 9000])}
        assert_same(model.run(feeds), oracle(feeds), atol=1e-3)


def test_ssd_finds_what_litert_finds(shared):
    """Quantised values differ by one here and there, which reorders the weak boxes."""
    path = shared / "field/models" / SSD
    feeds, found = natively(path, astronaut(shared, 300))
    boxes, classes, scores, count = found.values()
    their_boxes, their_classes, their_scores, their_count = litert_session(path)(feeds).values()
    assert count == their_count and classes[0, 0] == their_classes[0, 0] == 0
    np.testing.assert_allclose(boxes[0, 0], their_boxes[0, 0], atol=0.02)
    np.testing.assert_allclose(scores, their_scores, atol=0.04)


def test_movenet_finds_the_head_and_shoulders_where_litert_does(shared):
    """The other joints are out of the picture, and LiteRT's own kernels disagree on them."""
    path = shared / "field/models" / MOVENET
    feeds, found = natively(path, astronaut(shared, 192))
    (ours,), (theirs,) = found.values(), litert_session(path, "BUILTIN_REF")(feeds).values()
    np.testing.assert_allclose(ours[0, 0, :7, :2], theirs[0, 0, :7, :2], atol=0.025)


def test_the_hair_segmenter_unpools_as_xnnpack_does(shared):
    path = shared / "field/models/mp_hair.tflite"
    photo_and_mask = np.concatenate([astronaut(shared, 512) / 255, np.zeros((1, 512, 512, 1))], axis=3)
    feeds, found = natively(path, np.float32(photo_and_mask))
    assert_same(found, litert_session(path, "AUTO")(feeds), atol=2e-4)


def test_a_file_that_onnx_runtime_optimised(shared):
    path = shared / "field/models/openseeface_detect.onnx"
    feeds, found = natively(path, np.float32(astronaut(shared, 224).transpose(0, 3, 1, 2) / 64 - 2))
    assert_same(found, runtime_session(path)(feeds))


def test_magika_reads_bytes(shared):
    path = shared / "field/models/magika.onnx"
    feeds, found = natively(path, np.int32([list((shared / "images/cat.png").read_bytes()[:2048])]))
    assert_same(found, runtime_session(path)(feeds), atol=1e-4)


def test_silero_carries_its_state_at_either_rate(shared):
    path = shared / "field/models/silero_vad.onnx"
    model, oracle = lanewise.load(path, fallback="error"), runtime_session(path)
    for rate, samples in ((16000, 576), (8000, 288)):
        state = np.zeros((2, 1, 128), np.float32)
        for piece in chirp(10 * samples, 150).reshape(10, 1, samples):
            feeds = {"input": piece, "state": state, "sr": np.array(rate)}
            found = model.run(feeds)
            assert_same(found, oracle(feeds), atol=1e-4)
            state = found["stateN"]


def test_the_integer_lstm_reads_strokes(shared):
    """Its gates are computed in floats, and LiteRT's in 16-bit tables. Close calls show the difference."""
    path, random = shared / "field/models/lstm_mnist_int8.tflite", np.random.default_rng(0)
    model, differences = lanewise.load(path, state="reset", fallback="error"), []
    for _ in range(40):
        picture = np.zeros((1, 28, 28), np.uint8)
        for top, left, height in random.integers(4, 16, (3, 3)):
            picture[0, top : top + height, left : left + 18 - height] = random.integers(128, 256)
        (expected,) = litert_session(path)({model.inputs[0].name: picture}).values()
        differences.append(abs(model(picture).astype(int) - expected).max())
    assert np.median(differences) == 0 and max(differences) <= 16


def spectra(info, count):
    """Quantised frames of noise whose level swells and fades."""
    random, levels = np.random.default_rng(0), 60 * np.sin(np.arange(count) / 17) - 70
    frames = [random.normal(level, 25, info.shape).clip(-128, 127) for level in levels]
    return [{info.name: frame.astype(np.int8)} for frame in frames]


def test_streams_with_variables_follow_litert(shared):
    path = shared / "field/more/tflite_stream_variables.lite"
    stream, (feeds, expected) = lanewise.load(path).stream(), case(path.with_suffix(".calls.npz"))
    (frames,), (answers,) = feeds.values(), expected.values()
    np.testing.assert_allclose(list(map(stream, frames)), answers, rtol=1e-4, atol=1e-5)
    assert_streams_match_litert(path, [{stream.inputs[0].name: x} for x in noise(600, *frames.shape[1:])])


def test_wake_word_streams_follow_xnnpack(shared):
    """Noise scores near zero, so the last ring buffer, which follows from all others, is compared too."""
    net = LiteNet()
    net.file = net.schema.ModelT.InitFromPackedBuf(
        (shared / "field/more/microwakeword_okay_nabu.lite").read_bytes()
    )
    net.graph = net.file.subgraphs[0]
    model = net.model(*net.graph.outputs, 98)
    for found, expected in two_streams(model, spectra(lanewise.load(model).inputs[0], 600), "AUTO"):
        np.testing.assert_equal(found, expected)


def test_denoiser_streams_do_not_drift_from_litert(shared):
    """The gates of its integer LSTMs are computed in floats, and LiteRT's in 16-bit tables."""
    path = shared / "field/more/dtln_int8_lstm.lite"
    pairs = two_streams(path, spectra(lanewise.load(path).inputs[0], 600))
    errors = np.array([np.subtract(*ours.values(), *theirs.values(), dtype=int) for ours, theirs in pairs])
    assert abs(errors).max() <= 12
    assert all(abs(part).mean() < 0.2 and abs(part.mean()) < 0.05 for part in np.split(errors, 6))


def test_yamnet_hears_what_litert_does(shared):
    path = shared / "field/models/yamnet.tflite"
    model, peer = lanewise.load(path, fallback="error"), litert_session(path, "AUTO")
    for pitch in (90, 220, 440, 1000, 3000):
        feeds = {model.inputs[0].name: chirp(15600, pitch)}
        (ours,), (theirs,) = model.run(feeds).values(), peer(feeds).values()
        assert ours.argmax() == theirs.argmax()
        np.testing.assert_allclose(ours, theirs, atol=0.1)  # as far as LiteRT's two sets of kernels differ


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target"), [*product([SSD, *_HEADS], ["aarch64", "armv7"]), (MOVENET, "aarch64")]
)
def test_an_export_gives_the_hosts_detections(shared, name, target, tmp_path):
    """ARMv7 has no fused multiply-add. A code then rounds the other way, which moves MoveNet's weak peaks."""
    (path,) = shared.glob(f"field/*/{name}")
    with lanewise.load(path) as model:
        if name in (SSD, MOVENET):
            inputs = [astronaut(shared, model.inputs[0].shape[1])]
        else:
            inputs = [case(path)[0][x.name] for x in model.inputs]
        expected = list(model.run(dict(zip([x.name for x in model.inputs], inputs, strict=True))).values())
    code, _, main = lanewise.export(path, tmp_path, target=target)
    command = [*launcher(target, emulated=True), build(target, tmp_path / "program", main, code), "-t", "2"]
    for found, wanted in zip(run_sample(command, tmp_path, inputs, expected), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
