"""`lanewise cache`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from lanewise.cache import MOST_BYTES, entries
from lanewise.cli.terminal import show, show_table
from lanewise.errors import InputError
from lanewise.settings import cache_folder
from lanewise.tools.text import counted


class Action(StrEnum):
    INFO = "info"
    CLEAR = "clear"


def cache(action: Annotated[Action, typer.Argument(metavar="info|clear", help="What to do.")]) -> None:
    """Clearing is safe while models run, and leaves other files in the folder alone.

    \b
      lanewise cache info
      lanewise cache clear
    """
    if (folder := cache_folder()) is None:
        if action is Action.CLEAR:
            raise InputError("the cache is off, so nothing was removed; unset LANEWISE_CACHE to clear it")
        show("the cache is off (LANEWISE_CACHE=off)")
        return
    found = entries()
    total = f"{sum(status.st_size for status in found.values()) / 1e6:.1f} MB"
    files = counted(len(found), "file")
    if action is Action.CLEAR:
        for path in found:
            Path(path).unlink(missing_ok=True)
        show(f"removed {files}, {total}, from {folder}")
    else:
        size = f"{total} of at most {MOST_BYTES / 1e6:.0f} MB"
        show_table(("", ""), [("folder", folder), ("holds", files), ("size", size)])
