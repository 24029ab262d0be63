import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.availability import require, require_module

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name, *arguments):
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_classify(shared):
    require_module("safetensors")
    try:
        require_module("huggingface_hub").hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError:
        require(False, "needs the model hub")
    assert "cat" in example("classify.py", shared / "images/cat.png").splitlines()[0]


def test_face_boxes(shared, tmp_path):
    with Image.open(shared / "images/astronaut.png") as photo:
        photo.crop((0, 0, 512, 400)).save(tmp_path / "wide.png")
    model = shared / "models/onnx/yunet_n_320.onnx"
    (line,) = example("face_boxes.py", model, tmp_path / "wide.png", tmp_path / "out.png").splitlines()
    left, top, right, bottom = map(int, line.split()[1:])
    assert 160 < left < 200 and 40 < top < 90 and 250 < right < 290 and 160 < bottom < 200
    with Image.open(tmp_path / "out.png") as drawn:
        assert drawn.getpixel((left + 1, (top + bottom) // 2)) == (0, 255, 0)


def test_blur_background(shared, tmp_path):
    source = shared / "images/astronaut.png"
    example("blur_background.py", shared / "models/tflite/mp_selfie.tflite", source, tmp_path / "out.png")
    with Image.open(source) as before, Image.open(tmp_path / "out.png") as after:
        change = np.abs(np.asarray(before.convert("RGB"), int) - np.asarray(after))
    face, flag = change[90:160, 195:255], change[10:150, 10:80]
    assert face.mean() < 1 and flag.mean() > 10


@pytest.mark.parametrize(
    ("name", "model"),
    [("face_boxes.py", "onnx/yunet_n_320.onnx"), ("blur_background.py", "tflite/mp_selfie.tflite")],
)
def test_the_photo_is_not_replaced(shared, tmp_path, name, model):
    source = shared / "images/astronaut.png"
    photo = shutil.copyfile(source, tmp_path / "photo.png")
    command = [sys.executable, EXAMPLES / name, shared / "models" / model, photo, "photo.png"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "replace" in done.stderr
    assert photo.read_bytes() == source.read_bytes()
