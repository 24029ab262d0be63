"""The Raspberry Pi page, followed to the letter."""

import re
import shutil

from tests.support.availability import require_program
from tests.support.pages import follow


def test_the_commands_of_the_page_find_a_cat(shared, tmp_path):
    for program in ("aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc", "qemu-aarch64", "qemu-arm"):
        require_program(program)
    shutil.copy(shared / "models/tflite/mobilenet_v1_025_f32.tflite", tmp_path / "mobilenet.tflite")
    shutil.copy(shared / "images/cat.png", tmp_path)
    shown = follow("export.md", tmp_path, left_out=["console"])
    assert re.findall(r"(?:largest value \S+ at|class) (\d+)", shown) == ["286"] * 3  # Egyptian cat
