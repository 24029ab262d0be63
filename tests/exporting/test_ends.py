"""From a frame to boxes, in C."""

import random
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import lanewise
from lanewise import Boxes, Preprocess
from lanewise.settings import host_target
from tests.api.compiled.models import compiled, convolution, detector, summing_frames
from tests.api.compiled.test_ends import NV12, RGB, SIDES
from tests.exporting.fenced import ExportError, FencedExport
from tests.exporting.machines import build, call
from tests.support.availability import require_module
from tests.support.frames import SOURCES, random_frame, random_settings

HOST = host_target().name
TARGETS = [
    HOST,
    *[pytest.param(name, marks=pytest.mark.slow) for name in ("aarch64", "armv7") if name != HOST],
]
ENDS = {"preprocess": NV12, "postprocess": Boxes(0.3)}


def assert_same_boxes(found, expected):
    """To a hundredth of a pixel, or a millionth of the frame, since other targets round sums differently."""
    assert len(expected) and found.shape == expected.shape
    np.testing.assert_allclose(found[:, :4], expected[:, :4], rtol=0, atol=max(0.01, expected.max() * 1e-6))
    np.testing.assert_allclose(found[:, 4:], expected[:, 4:], rtol=0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_a_detector_gives_the_boxes_of_load(tmp_path, target):
    loaded, rng = lanewise.load(detector(), **ENDS), random.Random(0)
    with FencedExport(detector(), tmp_path, target, threads=3, **ENDS) as export:
        for sides in SIDES:
            frame = random_frame(rng, "nv12", *sides)
            for threads in (1, 3, 2, 1):
                assert_same_boxes(*export.run_frame(frame, threads=threads), loaded(frame))
        assert int(export.macros["MOST_WORKSPACE_BYTES"]) < 2e6 and "INPUT_X0_CAPACITY" not in export.macros
        assert int(export.macros["OUTPUT_BOXES_CAPACITY"]) <= 300 * 6 * 4


@pytest.mark.parametrize("target", TARGETS)
def test_rows_that_the_frame_does_not_hold_are_refused(tmp_path, target):
    net, frame = convolution(3, "1,{},4,4"), np.arange(9 * 40, dtype=np.uint8).reshape(9, 10, 4)[:, :5]
    settings = replace(RGB, source="bgra")
    expected = lanewise.load(net, preprocess=settings)(frame)
    with FencedExport(net, tmp_path, target, threads=1, preprocess=settings) as export:
        # With the last three, eight rows wrap around to nothing in 32 bits.
        for wrong in [
            {"size": 8 * 40 + 19},
            *[{"row_bytes": n} for n in (19, 41, 1 << 29, 1 << 31, (1 << 32) - 40)],
        ]:
            with pytest.raises(ExportError, match="ERROR_ARGUMENT"):
                export.run_frame(frame, **wrong)
        for wrong in (frame[..., :3], frame[:, :0], np.zeros((1, 16385, 4), np.uint8)):
            with pytest.raises(ExportError, match="ERROR_SHAPE"):
                export.run_frame(wrong.copy())
        for found in export.run_frame(frame), export.run_frame(frame.copy(), row_bytes=0):
            np.testing.assert_allclose(*found, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("target", ["aarch64", "armv7"])
def test_each_source_between_protected_pages(tmp_path, target, source):
    rng, net = random.Random(source + target), convolution(3, "1,{},24,40")
    settings = random_settings(rng, 3, source=source, mean=9, std=70, antialias=rng.random() < 0.3)
    loaded = lanewise.load(net, preprocess=settings)
    # Antialiasing sums floats, so a level may round the other way.
    tolerance = 0.5 / 70 if settings.antialias else 1e-5
    with FencedExport(net, tmp_path, target, threads=1, preprocess=settings) as export:
        for sides in [(1, 1), (3, 2), (24, 40), (37, 251), (90, 17)]:
            frame = random_frame(rng, source, *sides)
            for _ in "ab":
                np.testing.assert_allclose(*export.run_frame(frame), loaded(frame), atol=tolerance)


@pytest.mark.slow
def test_a_frame_of_one_shape_goes_with_other_inputs_and_state(tmp_path):
    frame = np.arange(4 * 8 * 3, dtype=np.uint8).reshape(4, 8, 3)[:, :6]
    name = lanewise.load(summing_frames()).inputs[0].name
    options = {"preprocess": replace(RGB, std=1), "shapes": {name: frame.shape}}
    with FencedExport(summing_frames(), tmp_path, HOST, threads=1, **options) as export:
        for factor, total in ((2, 2), (3, 5)):
            (found,) = export.run_frame(frame, np.float32([factor]))
            np.testing.assert_array_equal(found[0], frame * np.float32(total))


@pytest.mark.slow
def test_the_sample_prints_the_boxes_of_each_frame_in_a_file(tmp_path):
    code, header, main = lanewise.export(detector(), tmp_path, target=HOST, **ENDS)
    assert all(
        x in header.read_text() for x in ("SOURCE_NV12", "fill=(114.0,)", "head='yolox'", "model_box;")
    )
    call("g++", "-std=c++11", "-Wall", "-Werror", "-fsyntax-only", "-x", "c++", header)
    program, loaded = build(HOST, tmp_path / "sample", main, code), lanewise.load(detector(), **ENDS)
    frames = np.random.default_rng(0).integers(0, 256, (2, 90, 100), np.uint8)
    frames.tofile(raw := tmp_path / "frames.nv12")
    shown = call(program, "-s", "90,100", "-t", "2", raw, tmp_path / "boxes.bin").decode()
    expected = np.concatenate(list(map(loaded, frames)))
    assert_same_boxes(np.fromfile(tmp_path / "boxes.bin", np.float32).reshape(-1, 6), expected)
    printed = re.findall(r"class (\S+), score (\S+): left (\S+), top (\S+), right (\S+), bottom (\S+)", shown)
    np.testing.assert_allclose(np.array(printed, float), expected[:, [5, 4, 0, 1, 2, 3]], atol=0.06)
    done = subprocess.run([program, raw], capture_output=True, text=True)
    assert done.returncode == 1 and "with -s, as height * 3 / 2, width" in done.stderr


def nv12_photo(path, size):
    """In rows that are 64 bytes further apart than they need be."""
    cv2, (width, height) = require_module("cv2"), size
    planes = cv2.cvtColor(np.array(Image.open(path).convert("RGB").resize(size)), cv2.COLOR_RGB2YUV_I420)
    frame = np.zeros((len(planes), width + 64), np.uint8)[:, :width]
    frame[:height], frame[height:] = planes[:height], planes[height:].reshape(2, -1).T.reshape(-1, width)
    return frame


@pytest.mark.slow
@pytest.mark.parametrize("target", ["a compiled file", "aarch64", "armv7"])
def test_yolox_finds_the_same_boxes_in_photos(shared, tmp_path, target):
    model = shared / "models/onnx/yolox_nano.onnx"
    settings = Preprocess("nv12", order="bgr", mean=0, std=1, fit="letterbox", fill=114)
    ends = {"preprocess": settings, "postprocess": Boxes(0.1)}
    frames = [
        nv12_photo(shared / "images" / name, size)
        for name, size in (("coffee.png", (1620, 1080)), ("astronaut.png", (482, 478)))
    ]
    if target == "a compiled file":
        found = list(map(lanewise.load_compiled(compiled(model, tmp_path, threads=2, **ends)), frames))
    else:
        with FencedExport(model, tmp_path, target, threads=2, **ends) as export:
            found = [export.run_frame(x, threads=n)[0] for x, n in zip(frames, (2, 1), strict=True)]
    expected = list(map(lanewise.load(model, **ends), frames))
    assert 41 in expected[0][:, 5] and expected[1][0, 5] == 0  # COCO's cup, and its person
    for ours, loaded in zip(found, expected, strict=True):
        assert_same_boxes(ours, loaded)
