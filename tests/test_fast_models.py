"""Published float models with `precision="fast"`, on photos, against the same models in float32."""

import numpy as np
import pytest
from PIL import Image

import lanewise
from tests.test_real_models import FLOAT_MODELS, feeds_for, path_of

RMS_ERROR = 5e-3
# Its last layer has large weights on features that only a hand excites, and these photos show none.
EXCEPTIONS = {("mp_hand_lite.tflite", "Identity_3"): 1.5e-2}
SURE, MARGIN = 0.5, 0.005  # a score above the first is a detection, and one this near to it may go either way


def sigmoid(logits):
    return 0.5 + 0.5 * np.tanh(logits / 2)


def in_pixels(cells, strides):
    """From offsets in cells and logarithms of sizes, level by level."""
    return np.concatenate(
        [np.c_[c[:, :2], np.exp(c[:, 2:])] * s for c, s in zip(cells, strides, strict=True)]
    )


def yunet(*heads):
    classes, objects = np.concatenate(heads[:3]), np.concatenate(heads[3:6])
    return np.sqrt(classes * objects), in_pixels(heads[6:9], (8, 16, 32))


def yolox(rows):
    return rows[:, 4:5] * rows[:, 5:], in_pixels(np.split(rows[:, :4], [52**2, 52**2 + 26**2]), (8, 16, 32))


def picodet(*heads):
    odds = [np.exp(head.reshape(-1, 4, 8)) for head in heads[4:]]
    sides = [level @ np.arange(8) / level.sum(axis=2) * (8 << n) for n, level in enumerate(odds)]
    return np.concatenate(heads[:4]), np.concatenate(sides)


def fastestdet(planes):
    rows = planes.reshape(85, -1).T
    return rows[:, :1] ** 0.6 * rows[:, 5:] ** 0.4, np.c_[
        np.tanh(rows[:, 1:3]) * 16, sigmoid(rows[:, 3:5]) * 352
    ]


# Each gives every anchor's scores by class, and its box in pixels.
DETECTORS = {
    "fastestdet.onnx": fastestdet,
    "picodet_xs_320.onnx": picodet,
    "ultraface_rfb320.onnx": lambda scores, boxes: (scores[:, 1:], boxes * 320),
    "yolox_nano.onnx": yolox,
    "yunet_n_320.onnx": yunet,
    "yunet_n_dyn.onnx": yunet,
    "mp_face_full_sparse.tflite": lambda boxes, logits: (sigmoid(logits), boxes),
    "mp_face_short.tflite": lambda boxes, logits: (sigmoid(logits), boxes),
}
CLASSIFIERS = {
    "ppocr_cls.onnx",
    "squeezenet_fp16.onnx",
    "mobilenet_v1_025_f32.tflite",
    "resnet8_f32.tflite",
    "vww_f32.tflite",
}
TAKES_NO_PHOTO = {"derived_dfn3_dwdeconv.onnx", "gtcrn.onnx"}
QUICK = {"yunet_n_320.onnx", "mobilenet_v1_025_f32.tflite"}


def load_both(path):
    return [lanewise.load(path, precision=precision) for precision in ("fast", "float32")]


def assert_small_errors(name, found, expected):
    for output, array in expected.items():
        error = np.linalg.norm(found[output] - array.astype(float)) / np.linalg.norm(array.astype(float))
        assert error <= EXCEPTIONS.get((name, output), RMS_ERROR), output


def same_detections(decode, found, expected):
    """Returns how many there are."""
    (our_scores, our_boxes), (scores, boxes) = (
        decode(*[y[0] for y in run.values()]) for run in (found, expected)
    )
    assert ((our_scores > SURE) == (scores > SURE))[abs(scores - SURE) > MARGIN].all()
    anchors = scores.max(axis=1) > SURE
    assert (abs(our_boxes - boxes)[anchors] < 1).all()
    return anchors.sum()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
        for name in FLOAT_MODELS
        if name not in TAKES_NO_PHOTO
    ],
)
def test_the_answers_are_those_of_float32(shared, name):
    models, case, detections = load_both(path_of(shared, name)), FLOAT_MODELS[name], 0
    for subject in ["page"] if "ppocr" in name else ["astronaut", "cat", "coffee"]:
        with Image.open(shared / "images" / f"{subject}.png") as photo:
            feeds = feeds_for(models[0], case.values, case.free_shape, np.random.default_rng(0), photo)
        found, expected = (model.run(feeds) for model in models)
        assert_small_errors(name, found, expected)
        if name in CLASSIFIERS:
            np.testing.assert_array_equal(
                *[y.argmax(axis=1) for run in (found, expected) for y in run.values()]
            )
        if name in DETECTORS:
            detections += same_detections(DETECTORS[name], found, expected)
    assert detections or name not in DETECTORS


@pytest.mark.slow
def test_a_page_reads_the_same(shared):
    path = path_of(shared, "ppocr_rec.onnx")
    with Image.open(shared / "images/page.png") as page:
        boxes = [(0, 8, 300, 36), *[(0, top, 384, top + 20) for top in (46, 64, 82, 100)]]
        lines = np.array([page.convert("RGB").resize((640, 48), box=box) for box in boxes], np.float32)
    found, expected = (model.run({"x": lines.transpose(0, 3, 1, 2) / 127.5 - 1}) for model in load_both(path))
    assert_small_errors(path.name, found, expected)

    def text(outputs):
        """Each line's characters, without CTC's repeats and blanks."""
        (scores,) = outputs.values()
        return [
            best[(np.diff(best, prepend=0) != 0) & (best != 0)].tolist() for best in scores.argmax(axis=2)
        ]

    assert text(found) == text(expected) and min(map(len, text(expected))) > 20
