"""The Raspberry Pi page, followed to the letter."""

import re
import shutil

import pytest

from tests.exporting.machines import call
from tests.exporting.test_ends import nv12_photo
from tests.support.availability import require_program
from tests.support.pages import blocks_of, follow, shell


def test_the_commands_of_the_page_find_a_cat(shared, tmp_path):
    for program in ("aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc", "qemu-aarch64", "qemu-arm"):
        require_program(program)
    shutil.copy(shared / "models/tflite/mobilenet_v1_025_f32.tflite", tmp_path / "mobilenet.tflite")
    shutil.copy(shared / "images/cat.png", tmp_path)
    shown = follow("export.md", tmp_path, left_out=["console"])
    assert re.findall(r"(?:largest value \S+ at|class) (\d+)", shown) == ["286"] * 3  # Egyptian cat


@pytest.mark.slow
def test_the_camera_loop_of_the_page_finds_a_cup(shared, tmp_path):
    require_program("aarch64-linux-gnu-gcc")
    shutil.copy(shared / "models/onnx/yolox_nano.onnx", tmp_path)
    commands, program = [text for _, text in blocks_of("export.md") if "camera.c" in text]
    (tmp_path / "camera.c").write_text(program)
    shell(commands.replace("$ ", ""), tmp_path)
    frame = nv12_photo(shared / "images/coffee.png", (1280, 720))
    assert b"class 41 at" in call("qemu-aarch64", tmp_path / "camera", input=frame.tobytes())
