"""Class names, one to a line."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from lanewise.errors import InputError, ignoring
from lanewise.importers.packed import PackedFile, export_notes, packed_texts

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


def labels_within(model: PackedFile, metadata: Mapping[str, str]) -> list[str]:
    """For boxes. Ultralytics lists them in the metadata. TFLite's tools append a zip archive with a text."""
    return _noted_names(model, metadata) or list(without_background(_packed_lines(model)))


def class_labels_within(model: PackedFile, metadata: Mapping[str, str], classes: int) -> Sequence[str]:
    """Likewise for a score of each class, which may include the background. Empty unless they fit."""
    with ignoring(LabelError):
        return fit_labels(_noted_names(model, metadata) or _packed_lines(model), classes)
    return ()


def _noted_names(model: PackedFile, metadata: Mapping[str, str]) -> list[str]:
    names = export_notes(model, metadata).get("names", "")
    if isinstance(names, dict | list):
        return list(map(str, names.values() if isinstance(names, dict) else names))
    return [single or double for single, double in _NUMBERED_NAME.findall(str(names)[:_MOST_BYTES])]


def _packed_lines(model: PackedFile) -> list[str]:
    return _lines(next((text for name, text in packed_texts(model).items() if name.endswith(".txt")), ""))


def label_of(index: int, labels: Sequence[str]) -> str:
    return labels[index] if 0 <= index < len(labels) else f"class {index}"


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
