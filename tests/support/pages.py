"""A page of the manual, followed to the letter."""

import os
import re
import sys
from pathlib import Path

from tests.exporting.machines import call

_DOCS = Path(__file__).parents[2] / "docs"


def follow(page, folder, left_out=()):
    """What its `sh` blocks print. Other languages are saved under the name in their first line."""
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (_DOCS / page).read_text(encoding="utf-8"), re.M | re.S)
    shown = ""
    for language, text in blocks:
        if language == "sh":
            shown += call("sh", "-ec", text, cwd=folder, env=os.environ | {"PATH": path}).decode()
        elif language not in left_out:
            named = re.match(r"(?:#|/\*) (\w+\.\w+)\b", text)
            assert named, f"this block is neither run nor saved: {text}"
            (folder / named[1]).write_text(text)
    return shown
