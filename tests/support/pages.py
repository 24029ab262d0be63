"""A page of the manual, followed to the letter."""

import os
import re
import sys
from pathlib import Path

from tests.exporting.machines import call

_DOCS = Path(__file__).parents[2] / "docs"


def blocks_of(page):
    """The language and the text of each."""
    return re.findall(r"^```(\w*)\n(.*?)^```", (_DOCS / page).read_text(encoding="utf-8"), re.M | re.S)


def shell(text, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return call("sh", "-ec", text, cwd=folder, env=os.environ | {"PATH": path}).decode()


def follow(page, folder, left_out=()):
    """What its `sh` blocks print. Other languages are saved under the name in their first line."""
    shown = ""
    for language, text in blocks_of(page):
        if language == "sh":
            shown += shell(text, folder)
        elif language not in left_out:
            named = re.match(r"(?:#|/\*|//|<!--) (\w+\.\w+)\b", text)
            assert named, f"this block is neither run nor saved: {text}"
            (folder / named[1]).write_text(text)
    return shown
