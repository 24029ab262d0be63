"""Boxes of files as their authors export them, against Ultralytics' own predictor and NumPy."""

import pickle
import subprocess
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

import lanewise
from lanewise import Boxes, Preprocess
from tests.support.availability import require, require_module
from tests.support.detectors import decoded, expected_boxes, export_yolos
from tests.support.onnx_models import runtime_session
from tests.test_libraries import environment_with, save_torchvision

pytestmark = pytest.mark.slow

PREDICT = """
import pickle, sys
from ultralytics import YOLO
path, frames, options = pickle.load(sys.stdin.buffer)
detector = YOLO(path, task="detect")
results = [detector.predict(frame, rect=False, verbose=False, **options)[0] for frame in frames]
pickle.dump([result.boxes.data.numpy() for result in results], open(sys.argv[1], "wb"))
"""
EXPORTS = {
    "yolov5nu_open": ("yolov5n.yaml", {"dynamic": True}),
    "yolo11n_segment": ("yolo11n-seg.yaml", {}),
    "yolo11n_pose": ("yolo11n-pose.yaml", {}),
    "yolo26n_end_to_end": ("yolo26n.yaml", {"nms": False}),
    "yolo11n_nms_open": ("yolo11n.yaml", {"nms": True, "dynamic": True}),
}


def photo(shared, name):
    return require_module("cv2").imread(str(shared / f"images/{name}.png"))


def test_a_trained_yolov8_matches_ultralytics_within_a_pixel(shared, tmp_path):
    for package in ("ultralytics", "nudenet"):
        require(find_spec(package), f"needs the Python package {package}")
    cv2, path = require_module("cv2"), str(files("nudenet") / "320n.onnx")
    photos = [photo(shared, name) for name in ("astronaut", "coffee", "cat")]
    sizes = (
        (1920, 1080),
        (1080, 1920),
        (640, 480),
        (1001, 667),
        (4032, 3024),
        (4000, 2669),
        (1366, 768),
        (211, 301),
    )
    frames = [*photos, *[cv2.resize(image, size) for image in photos for size in sizes]]
    job = pickle.dumps((path, frames, {"imgsz": 320, "conf": 0.02, "iou": 0.45}))
    save_torchvision(tmp_path)
    environment = environment_with(tmp_path, tmp_path)
    subprocess.run(
        [sys.executable, "-c", PREDICT, tmp_path / "boxes"], input=job, env=environment, check=True
    )
    theirs = pickle.loads((tmp_path / "boxes").read_bytes())

    model = lanewise.load(path, preprocess=Preprocess("bgr"), postprocess=Boxes(0.02), fallback="error")
    ours = [model(frame) for frame in frames]
    assert list(map(len, ours)) == list(map(len, theirs)) and sum(map(len, theirs)) > 20
    ours, theirs = np.vstack(ours), np.vstack(theirs)
    np.testing.assert_allclose(ours[:, :4], theirs[:, :4], atol=1, rtol=0)
    np.testing.assert_allclose(ours[:, 4:], theirs[:, 4:], atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    export_yolos(folder := tmp_path_factory.mktemp("yolos"), EXPORTS)
    return folder


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_of_ultralytics_needs_no_head(exports, name):
    """Seeded weights give scores that nearly tie, so the oracle starts from lanewise's own output."""
    path, picture = exports / f"{name}.onnx", np.load(exports / f"{name}.npz")["images"]
    output = next(iter(lanewise.load(path).run({"images": picture}).values()))[0]
    model = lanewise.load(path, postprocess=Boxes(), fallback="error")
    if "nms" in EXPORTS[name][1]:
        head, expected = "end-to-end", expected_boxes(output, 0.25)
    else:
        head, expected = "yolov8", expected_boxes(decoded("yolov8", output[:84].T, (640, 640)), 0.25, 0.45)
    assert model.postprocess.head == head and len(expected) > 10
    np.testing.assert_allclose(model(picture), expected, atol=1e-3)


def test_a_yolov8_needs_no_metadata(exports):
    source = onnx.load(exports / "yolo11n_segment.onnx")
    del source.metadata_props[:]
    assert lanewise.load(source, postprocess=Boxes()).postprocess.head == "yolov8"


def test_yolox_nano_boxes_the_astronaut(shared):
    cv2, path = require_module("cv2"), shared / "models/onnx/yolox_nano.onnx"
    frame = cv2.resize(photo(shared, "astronaut"), (1664, 1040))
    picture = np.full((1, 3, 416, 416), 114, np.float32)
    picture[0, :, :260] = cv2.resize(frame, (416, 260)).transpose(2, 0, 1)
    expected = expected_boxes(
        decoded("yolox", runtime_session(path)({"images": picture})["output"][0], (416, 416)), 0.05, 0.45
    )
    expected[:, :4] = np.clip(expected[:, :4] * 4, 0, [1664, 1040] * 2)
    preprocess = Preprocess("bgr", order="bgr", mean=0, std=1, fit="letterbox", fill=114)
    found = lanewise.load(path, preprocess=preprocess, postprocess=Boxes(0.05), fallback="error")(frame)
    assert found[0, 4] > 0.8 and found[0, 5] == 0  # a person
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_an_ssd_is_proven_by_its_operator(shared):
    path, frame = shared / "field/models/ssd_mobilenet_v1_u8.tflite", photo(shared, "astronaut")
    edges, classes, scores, _ = lanewise.load(path, preprocess=Preprocess("bgr"))(frame)
    rows = np.column_stack([(edges[0, :, [1, 0, 3, 2]].T * 512).clip(0, 512), scores[0], classes[0]])
    model = lanewise.load(path, preprocess=Preprocess("bgr"), postprocess=Boxes(), fallback="error")
    assert model.postprocess == Boxes(0.5, head="ssd") and (rows[:, 4] >= 0.5).any()
    np.testing.assert_allclose(model(frame), rows[rows[:, 4] >= 0.5], atol=1e-3)


def test_the_readme_goes_from_a_frame_to_boxes_in_five_lines(shared, tmp_path, monkeypatch, capsys):
    require(find_spec("nudenet"), "needs the Python package nudenet")
    readme = (Path(__file__).parents[3] / "README.md").read_text(encoding="utf-8")
    program = readme.split("```python\n")[1].split("```")[0]
    assert len(list(filter(None, program.splitlines()))) == 5
    monkeypatch.chdir(tmp_path)
    Path("yolo11n.onnx").write_bytes((files("nudenet") / "320n.onnx").read_bytes())
    require_module("cv2").imwrite("street.jpg", photo(shared, "astronaut"))
    exec(program)
    ((_, _, left, top, right, bottom),) = np.loadtxt(capsys.readouterr().out.splitlines(), ndmin=2)
    assert left < 225 < right < left + 150 and top < 120 < bottom < top + 150  # her face
