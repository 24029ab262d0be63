"""The rows that `Boxes` gives, against NumPy."""

import numpy as np
import pytest

import lanewise
from lanewise import Boxes, InputError, Limits, Preprocess
from lanewise.api.loading import load_origin
from lanewise.api.model import Model
from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.importers import find_model
from lanewise.program.ends import Ends
from tests.support.detectors import (
    as_exported,
    decoded,
    expected_boxes,
    fed_detector,
    small_yolo,
    with_metadata,
)
from tests.support.onnx_models import Net, filters, floats, noise, runtime_session
from tests.support.tflite_models import LiteNet

slow = pytest.mark.slow
SIZE, ANCHORS = (64, 96), 126
PICTURE = noise(1, 3, *SIZE)
SETTINGS = (
    {"score": 0.25, "overlap": 0.5},
    {"score": 0, "overlap": 0.25, "limit": 17},
    {"score": 0.5, "overlap": 0, "across_classes": True},
    {"score": 0.125, "overlap": 1, "limit": 10**12},
)


def fed(model, *outputs):
    feeds = {f"x{position + 1}": output.ravel() for position, output in enumerate(outputs)}
    return list(model.run({"x0": PICTURE, **feeds}).values())[-1]


def eighths(random, *shape):
    """Scores that tie, and meet thresholds exactly. Each draw has its own share of zeros."""
    return random.integers(0, 9, shape) / 8 * (random.random(shape) < random.choice([0, 0.01, 0.1, 1]))


def spoil(random, rows, columns):
    for value in (np.nan, np.inf, -np.inf):
        rows[random.integers(len(rows)), random.integers(columns)] = value
    return rows


def raw_rows(random, head, anchors, classes):
    """On a coarse grid, so that overlaps meet thresholds exactly too."""
    boxes = np.hstack([random.integers(2, 12, (anchors, 2)) * 8, random.integers(0, 5, (anchors, 2)) * 8])
    if head == "yolox":
        boxes = np.hstack([random.integers(-2, 3, (anchors, 2)) / 2, np.zeros((anchors, 2))])
    objectness = [] if head == "yolov8" else [random.integers(0, 5, (anchors, 1)) / 4]
    return spoil(random, np.hstack([boxes, *objectness, eighths(random, anchors, classes)]).astype("f"), 2)


@pytest.mark.parametrize(
    ("head", "anchors", "classes", "settings"),
    [
        ("yolov8", ANCHORS, 3, SETTINGS[0]),
        *[
            pytest.param(head, anchors, classes, settings, marks=slow)
            for head, anchors in [
                ("yolov8", 2000),
                ("yolov5", 3 * ANCHORS),
                ("yolox", ANCHORS),
                ("yolox-decoded", ANCHORS),
            ]
            for classes, settings in zip((1, 3, 80, 17), SETTINGS, strict=True)
        ],
    ],
    ids=str,
)
def test_a_raw_head_gives_what_numpy_does(head, anchors, classes, settings):
    random, counts = np.random.default_rng([anchors, classes]), set()
    shape = (1, 4 + classes, anchors) if head == "yolov8" else (1, anchors, 5 + classes)
    model = lanewise.load(fed_detector(shape), postprocess=Boxes(head=head, **settings), fallback="error")
    for _ in range(16):
        rows = raw_rows(random, head, anchors, classes)
        with np.errstate(invalid="ignore"):
            expected = expected_boxes(decoded(head, rows, SIZE), **settings)
        np.testing.assert_array_equal(fed(model, rows.T if head == "yolov8" else rows), expected, strict=True)
        counts.add(len(expected))
    assert 0 in counts and max(counts) > 3


def final_rows(random, count):
    scores = random.integers(0, 9, (count, 1)) / 8
    edges, classes = random.integers(0, 9, (count, 4)) * 8, random.integers(0, 3, (count, 1))
    return np.hstack([edges, scores, classes]).astype("f")


def kept_of_final(rows, settings):
    """Such rows have been suppressed within each class already."""
    return expected_boxes(rows, **settings | ({} if settings.get("across_classes") else {"overlap": 1}))


@slow
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_final_rows_are_filtered_and_sorted_in_pixels_or_fractions(settings):
    random = np.random.default_rng(0)
    model = lanewise.load(fed_detector((1, 50, 6)), postprocess=Boxes(head="end-to-end", **settings))
    for _ in range(10):
        rows = spoil(random, final_rows(random, 50), 6)
        expected = kept_of_final(rows, settings)
        np.testing.assert_array_equal(fed(model, rows), expected)
        as_fractions = fed(model, rows / floats(64, 64, 64, 64, 1, 1))
        np.testing.assert_array_equal(as_fractions, expected * floats(1.5, 1, 1.5, 1, 1, 1))


@slow
@pytest.mark.parametrize(
    ("order", "settings"),
    [*zip([(0, 1, 2, 3), (2, 0, 3, 1), (3, 1, 0, 2), (3, 2, 1, 0)], SETTINGS, strict=True)],
    ids=str,
)
def test_the_outputs_of_an_ssd_come_in_any_order(order, settings):
    random, shapes = np.random.default_rng(1), [(1, 20, 4), (1, 20), (1, 20), (1,)]
    model = lanewise.load(
        fed_detector(*[shapes[i] for i in order]), postprocess=Boxes(head="ssd", **settings)
    )
    for count in (0, 7, 20, 25):
        rows = final_rows(random, 20)
        outputs = rows[:, [1, 0, 3, 2]] / 64, rows[:, 5], rows[:, 4], floats(count)
        expected = kept_of_final(rows[:count], settings) * floats(1.5, 1, 1.5, 1, 1, 1)
        np.testing.assert_array_equal(fed(model, *[outputs[i] for i in order]), expected)


def assert_close(found, expected):
    assert len(expected) > 3
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=1e-5)


def rows_by_onnx_runtime(model, head, picture=PICTURE):
    output = next(iter(runtime_session(model)({"x0": picture}).values()))[0]
    return output.T if head == "yolov8" else output


@slow
@pytest.mark.parametrize(
    ("head", "strides", "fractions"),
    [
        ("yolov5", (8, 16, 32), False),
        ("yolov5", (16, 32), True),
        ("yolov8", (8, 16, 32), True),
        ("yolox", (8, 16, 32, 64), False),
        ("yolox-decoded", (8, 16, 32), False),
    ],
)
def test_a_proven_head_is_decoded_in_pixels(head, strides, fractions):
    size, picture = (72, 100), noise(1, 3, 72, 100)
    rows = rows_by_onnx_runtime(as_exported(head, size, 3, strides), head, picture)
    model = lanewise.load(as_exported(head, size, 3, strides, fractions=fractions), postprocess=Boxes())
    assert model.postprocess == Boxes(0.25, head=head)
    assert_close(model(picture), expected_boxes(decoded(head, rows, size, strides), 0.25, 0.45))


@slow
def test_a_yolox_with_an_open_input_follows_its_size():
    source = as_exported("yolox", shape=("batch", 3, "height", "width"))
    model = lanewise.load(source, postprocess=Boxes())
    for size in (64, 96), (160, 32), (70, 130):
        rows = rows_by_onnx_runtime(source, "yolox", picture := noise(1, 3, *size))
        assert_close(model(picture), expected_boxes(decoded("yolox", rows, size), 0.25, 0.45))
    with pytest.raises(InputError, match="batch of 2"):
        model(noise(2, 3, 64, 96))


@slow
def test_the_coefficients_of_masks_are_not_classes():
    net, output = small_yolo("yolov8")
    expected = expected_boxes(
        decoded("yolov8", rows_by_onnx_runtime(net.model(output), "yolov8"), SIZE), 0.25, 0.45
    )
    outputs = net.Concat(output, net.Mul(output, np.float32(9)), axis=1), net.Conv("x0", filters(7, 3, 4, 4))
    assert_close(lanewise.load(net.model(*outputs), postprocess=Boxes())(PICTURE), expected)


@slow
@pytest.mark.parametrize(
    ("fit", "expected"),
    [
        ({"fit": "stretch"}, [[40, 20, 200, 90], [320, 150, 384, 160]]),
        ({"fit": "crop"}, [[97, 20, 197, 90], [272, 150, 322, 160]]),
        ({"fit": "letterbox"}, [[40, 32, 200, 144], [320, 160, 384, 160]]),
        ({"fit": "letterbox", "align": "centre"}, [[40, 0, 200, 96], [320, 160, 384, 160]]),
    ],
    ids=str,
)
def test_boxes_come_back_to_the_frame_and_stay_inside_it(fit, expected):
    rows = floats([10, 8, 50, 36, 0.9, 1], [80, 60, 100, 70, 0.8, 0])
    preprocess = Preprocess("bgr", mean=0, std=255, **fit)
    model = lanewise.load(
        fed_detector((1, 2, 6)), preprocess=preprocess, postprocess=Boxes(head="end-to-end")
    )
    found = model(np.zeros((160, 384, 3), np.uint8), rows.ravel())
    np.testing.assert_allclose(found, np.hstack([expected, rows[:, 4:]]), atol=1e-4)


@slow
def test_a_tiny_box_stays_in_pixels_where_the_file_says_so():
    notes = {"author": "Ultralytics", "task": "detect", "end2end": True}
    rows = floats([0, 1, 2, 3, 0.9, 1], [0] * 6)
    model = lanewise.load(with_metadata(fed_detector((1, 2, 6)), **notes), postprocess=Boxes())
    np.testing.assert_array_equal(fed(model, rows), rows[:1])


@slow
def test_half_precision_outputs_give_float32():
    rows = raw_rows(np.random.default_rng(4), "yolov8", ANCHORS, 3)
    rows[:, 4:] = np.random.default_rng(4).integers(0, 9, (ANCHORS, 3)) / 8
    model = lanewise.load(fed_detector((1, 7, ANCHORS), dtype=np.float16), postprocess=Boxes(head="yolov8"))
    with np.errstate(invalid="ignore"):
        expected = expected_boxes(decoded("yolov8", rows, SIZE), 0.25, 0.45)
    np.testing.assert_array_equal(fed(model, rows.T.astype(np.float16)), expected, strict=True)


@slow
@pytest.mark.parametrize(("head", "shape"), [("yolov8", (1, 7, ANCHORS)), ("yolov5", (1, 3 * ANCHORS, 8))])
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, -120), (np.uint8, 8)])
def test_quantised_fractions_are_dequantised(head, shape, dtype, zero):
    net, grid = LiteNet(), (1 / 128, zero)
    levels = np.random.default_rng(0).integers(0, 129, shape)
    net.input(noise(1, 64, 64, 3))
    vector = net.input((levels + zero).astype(dtype).ravel(), grid)
    output = net.add("RESHAPE", vector, np.array(shape, np.int32), dtype=dtype, grid=grid)
    model = lanewise.load(net.model(output), postprocess=Boxes(head=head), fallback="error")
    rows = (levels[0].T if head == "yolov8" else levels[0]).astype("f") / 128
    rows[:, :4] *= 64
    assert_close(model.run(net.feeds)["boxes"], expected_boxes(decoded(head, rows, SIZE), 0.25, 0.45))


@slow
def test_run_gets_no_columns_where_values_or_shapes_are_no_detectors():
    net = Net()
    net.Abs(net.input(noise(1, 2, 6), ("batch", "rows", 6)))
    options = LoadOptions(1, "error", Limits(), None, ends=Ends(None, Boxes(), is_for_run=True))
    model = Model(load_origin(Origin(*find_model(net.model())), options))
    rows = floats([0, 0, 9, 9, 0.1, 1], [1, 1, 7, 8, 0.5, 2])[None]

    def boxes(x):
        own, found = model(x)
        np.testing.assert_array_equal(own, np.abs(x))
        return found

    np.testing.assert_array_equal(boxes(rows), rows[0, 1:])
    assert boxes(rows[:, :1]).shape == boxes(rows[:, :0]).shape == (0, 6)
    assert boxes(noise(1, 2, 6)).shape == boxes(np.vstack([rows, rows])).shape == (0, 0)


@slow
def test_a_compiled_file_serves_frames_of_any_size(tmp_path):
    ends = {"preprocess": Preprocess("bgr", mean=128, std=64, fit="letterbox"), "postprocess": Boxes()}
    source, random = as_exported("yolox"), np.random.default_rng(0)
    loaded = lanewise.load(source, **ends)
    compiled = lanewise.load_compiled(
        lanewise.compile(source, tmp_path / "yolox.lanewise", threads=1, **ends)
    )
    assert compiled.postprocess == loaded.postprocess
    for size in (64, 96), (1080, 1920), (333, 77):
        frame = random.integers(0, 256, (*size, 3), np.uint8)
        assert_close(compiled(frame), loaded(frame))
