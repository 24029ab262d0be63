"""Published models give the bits of `load` from a compiled file, where there is only lanewise-runtime."""

import json
import math
from itertools import product

import numpy as np
import pytest
from PIL import Image

import lanewise
from tests.deploying import answering
from tests.support.detectors import yolo11n_nms
from tests.support.tflite_models import LiteNet

pytestmark = pytest.mark.slow

CALLS = 300


def corners(axes):
    return list(product(*[sorted({axis[0], axis[-1]}) for axis in axes]))


def drawn(*extents):
    """The corners of a range, and other shapes that all differ. The larger a shape, the less likely it is."""
    axes = [extent if isinstance(extent, range) else [extent] for extent in extents]
    random, shapes = np.random.default_rng(0), corners(axes)
    others = [shape for shape in product(*axes) if shape not in shapes]
    odds = np.array([1 / math.prod(shape) for shape in others])
    shapes += random.choice(others, CALLS - len(shapes), replace=False, p=odds / odds.sum()).tolist()
    return random.permutation(shapes).tolist()


@pytest.fixture
def compared(runtime, tmp_path):
    """Gives the answers, once they are known to be the same. That to a call which is refused is None."""

    def compare(path, shapes, calls, picture=()):
        files = [tmp_path / name for name in ("model.lanewise", "calls.json", "picture.npy")]
        lanewise.compile(path, files[0], shapes=shapes, threads=2)
        files[1].write_text(json.dumps(calls))
        np.save(files[2], picture)
        found = runtime.run(answering.__file__, *files)
        with lanewise.load(path, threads=2) as model:
            expected = answering.answers(model, calls, picture)
        assert [
            call for call, ours, loaded in zip(calls, found, expected, strict=True) if ours != loaded
        ] == []
        assert not list(runtime.home.iterdir())
        return found

    return compare


@pytest.fixture
def page(shared):
    with Image.open(shared / "images/page.png") as picture:
        return np.asarray(picture.convert("RGB"), np.float32).transpose(2, 0, 1) / 127.5 - 1


def counts(answers):
    assert None not in answers
    return {answer["found"] for answer in answers}


def test_the_text_detector(compared, shared, page):
    extents = 1, 3, range(32, 1601, 32), range(32, 1601, 32)
    calls = [{"x": shape} for shape in drawn(*extents)]
    pixels = counts(compared(shared / "models/onnx/ppocr_det.onnx", {"x": extents}, calls, page))
    assert 0 in pixels and max(pixels) > 100_000


def test_the_text_recogniser(compared, shared, page):
    extents = range(1, 9), 3, 48, range(16, 3201)
    calls = [{"x": shape} for shape in drawn(*extents)]
    assert None not in compared(shared / "models/onnx/ppocr_rec.onnx", {"x": extents}, calls, page)


@pytest.mark.parametrize("is_open", [False, True], ids=["fixed", "open"])
def test_yolo_with_its_suppression(compared, tmp_path_factory, is_open):
    path = yolo11n_nms(tmp_path_factory, is_open)
    with np.load(path.with_suffix(".npz")) as arrays:
        (photo,) = arrays["images"]
    extents = 1, 3, range(64, 641, 32), range(64, 641, 32)
    calls = [{"images": shape} for shape in (drawn(*extents) if is_open else [(1, 3, 640, 640)] * 60)]
    boxes = counts(compared(path, {"images": extents} if is_open else None, calls, photo))
    assert {0, 300} <= boxes and len(boxes) >= 5


def test_silero_at_either_rate(compared, shared):
    batches, lengths = range(1, 5), range(288, 577)
    sizes = [(batch, length, batch) for batch, length in drawn(batches, lengths)]
    # The state's batch has a range of its own, so it may disagree with that of the sound.
    sizes += product(batches, (lengths[0], lengths[-1]), batches)
    calls = [{"input": (batch, length), "state": (2, held, 128), "sr": ()} for batch, length, held in sizes]
    shapes = {"input": (batches, lengths), "state": (2, batches, 128)}
    answers = compared(shared / "field/models/silero_vad.onnx", shapes, calls)
    assert None not in answers[:CALLS] and None in answers[CALLS:]


def test_the_wake_word_as_a_stream(compared, shared):
    """Noise scores zero, so it runs again with its last ring buffer, which follows from all others, shown."""
    path, net = shared / "field/more/microwakeword_okay_nabu.lite", LiteNet()
    calls = [{"serving_default_input_audio:0": (1, 3, 40)}] * CALLS
    assert None not in compared(path, None, calls)
    net.file = net.schema.ModelT.InitFromPackedBuf(path.read_bytes())
    net.graph = net.file.subgraphs[0]
    answers = compared(net.model(*net.graph.outputs, 98), None, calls)
    assert len({answer["digest"] for answer in answers}) > CALLS / 2
