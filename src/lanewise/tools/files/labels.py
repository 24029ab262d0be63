"""Class names, one to a line."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from lanewise.errors import InputError

_BACKGROUND = ("", "background", "__background__", "_background_", "dummy", "???")
_MOST_BYTES = 1 << 20  # of the labels in a model file
_NUMBERED_NAME = re.compile(r"""\d{1,9}: (?:'([^']*)'|"([^"]*)")""")


class LabelError(InputError):
    """The labels do not fit the model, whatever its input."""


def read_labels(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"the labels in {path} are not UTF-8 text; save the file as UTF-8")
    return _lines(text)


def _lines(text: str) -> list[str]:
    return [" ".join(line.split()) for line in text.rstrip().split("\n")] if text.strip() else []


def labels_within(model: Path, metadata: Mapping[str, str]) -> list[str]:
    """Ultralytics lists them in the metadata. TFLite's tools append a zip archive with a text file."""
    if names := _NUMBERED_NAME.findall(metadata.get("names", "")[:_MOST_BYTES]):
        return [single or double for single, double in names]
    if not model.is_file():  # a pipe can be read only once
        return []
    try:
        with zipfile.ZipFile(model) as archive:
            name = next(name for name in archive.namelist() if name.endswith(".txt"))
            with archive.open(name) as file:
                return _lines(file.read(_MOST_BYTES).decode("utf-8-sig", "replace"))
    except Exception:  # there is no archive or no text in it, or one of its decoders fails in its own way
        return []


def without_background(lines: Sequence[str]) -> Sequence[str]:
    return lines[1:] if lines and lines[0].lower() in _BACKGROUND else lines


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
