"""Detectors and their heads from the field, which are not in the project."""

import numpy as np
import pytest
from PIL import Image

import lanewise
from tests.exporting.machines import build, launcher, run_sample
from tests.importers.agreement import assert_gives
from tests.support.tflite_models import litert_session

CASES = [
    "nms_no_detections.onnx",
    "topk_end_to_end_head.onnx",
    "litert_torch_topk_head.tflite",
    "ssd_postprocess_regular_nms.tflite",
    "ssd_postprocess_uint8.tflite",
]
SSD = "field/models/ssd_mobilenet_v1_u8.tflite"


def case(shared, name):
    path = shared / "field/cases" / name
    with np.load(path.with_suffix(".npz")) as arrays:
        feeds = {key: arrays[key] for key in arrays if not key.startswith("expected:")}
        return path, feeds, {key.partition(":")[2]: arrays[key] for key in arrays if key not in feeds}


def astronaut(shared):
    with Image.open(shared / "images/astronaut.png") as photo:
        return np.array(photo.convert("RGB").resize((300, 300)))[None]


@pytest.mark.parametrize("name", CASES)
def test_a_head_matches_its_peer(shared, name):
    assert_gives(*case(shared, name))


def test_ssd_finds_what_litert_finds(shared):
    """Codes differ by one here and there, which reorders the weak boxes."""
    with lanewise.load(shared / SSD, fallback="error") as model:
        feeds = {model.inputs[0].name: astronaut(shared)}
        boxes, classes, scores, count = model.run(feeds).values()
    their_boxes, their_classes, their_scores, their_count = litert_session(shared / SSD)(feeds).values()
    assert count == their_count and classes[0, 0] == their_classes[0, 0] == 0
    np.testing.assert_allclose(boxes[0, 0], their_boxes[0, 0], atol=0.02)
    np.testing.assert_allclose(scores, their_scores, atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["aarch64", "armv7"])
@pytest.mark.parametrize("name", [SSD, CASES[1], CASES[3]])
def test_an_export_gives_the_hosts_detections(shared, name, target, tmp_path):
    path, feeds, _ = case(shared, name) if name in CASES else (shared / SSD, {"": astronaut(shared)}, None)
    with lanewise.load(path) as model:
        expected = list(
            model.run(dict(zip([x.name for x in model.inputs], feeds.values(), strict=True))).values()
        )
    code, _, main = lanewise.export(path, tmp_path, target=target)
    command = [*launcher(target, emulated=True), build(target, tmp_path / "program", main, code), "-t", "2"]
    for found, wanted in zip(run_sample(command, tmp_path, feeds.values(), expected), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
