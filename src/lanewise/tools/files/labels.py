"""Class names, one to a line."""

from collections.abc import Sequence
from pathlib import Path

from lanewise.errors import InputError

_BACKGROUND = ("", "background", "__background__", "_background_", "dummy", "???")


class LabelError(InputError):
    """The labels do not fit the model, whatever its input."""


def read_labels(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"the labels in {path} are not UTF-8 text; save the file as UTF-8")
    return [" ".join(line.split()) for line in text.rstrip().split("\n")] if text.strip() else []


def fit_labels(lines: Sequence[str], classes: int) -> Sequence[str]:
    """One name for each class. A surplus line is dropped only if it is blank or a leading background."""
    names = [line for line in lines if line]
    for labels in (lines, names):
        if len(labels) == classes:
            return labels
        if len(labels) == classes + 1 and labels[0].lower() in _BACKGROUND:
            return labels[1:]
    hints = {
        classes - 1: "; if the model's first class is the background, add a first line for it",
        classes + 1: f"; if {names[0] if names else ''!r} is not a class, remove that line",
    }
    raise LabelError(f"there are {len(names)} labels for {classes} classes{hints.get(len(names), '')}")
