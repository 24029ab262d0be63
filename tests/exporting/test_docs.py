"""The Raspberry Pi page, followed to the letter."""

import os
import re
import shutil
import sys
from pathlib import Path

from tests.exporting.machines import call
from tests.support.availability import require_program

PAGE = Path(__file__).parents[2] / "docs/export.md"


def test_the_commands_of_the_page_find_a_cat(shared, tmp_path):
    """A `sh` block is run, and a block whose first line is a comment with a file name is saved first."""
    for program in ("aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc", "qemu-aarch64", "qemu-arm"):
        require_program(program)
    shutil.copy(shared / "models/tflite/mobilenet_v1_025_f32.tflite", tmp_path / "mobilenet.tflite")
    shutil.copy(shared / "images/cat.png", tmp_path)
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    }
    shown = ""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL):
        if language == "sh":
            shown += call("sh", "-ec", text, cwd=tmp_path, env=environment).decode()
        elif named := re.match(r"(?:#|/\*) (\w+\.\w+)\b", text):
            (tmp_path / named[1]).write_text(text)
    assert re.findall(r"(?:largest value \S+ at|class) (\d+)", shown) == ["286"] * 3  # Egyptian cat
