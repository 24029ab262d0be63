"""Tells a file's kind by its content, and says what to do with one that is taken for a model but is not."""

import io
from typing import IO, cast

from lanewise.errors import ModelError, UnsupportedError, ignoring
from lanewise.forking import imported
from lanewise.snapshots import Contents

ONNX_START = b"\x08"  # the tag of `ir_version`, which is a model's first field

_ZIP_ENTRY = b"PK\x03\x04"
_MOST_PADDING = 4096  # bytes; MediaPipe puts some before the archive, to align the models in it
_MOST_NAMED = 12


class NotAModel(ModelError):
    """The file is something else, which no engine would run."""


def is_tflite(data: Contents) -> bool:
    """Its metadata may follow as a zip archive."""
    return data[4:8] == b"TFL3"


def is_ort(data: Contents) -> bool:
    """A flatbuffer starts with a small offset. In an ONNX file, these bytes can be the producer's name."""
    return data[2:8] == b"\0\0ORTM"


def refuse_other_kinds(data: Contents) -> None:
    if is_tflite(data):
        return
    if is_ort(data):
        raise UnsupportedError(
            "this is an .ort file, ONNX Runtime's private format; use the .onnx file that it was made from"
        )
    if data[:64].startswith(b"version https://git-lfs"):
        raise NotAModel("this is a Git LFS pointer, not a model; fetch the file with `git lfs pull`")
    if data[:1] != ONNX_START and _ZIP_ENTRY in data[:_MOST_PADDING]:
        raise NotAModel(_about_archive(data))


def _about_archive(data: Contents) -> str:
    zipfile, names = imported("zipfile"), None
    with ignoring(zipfile.BadZipFile, ValueError, OSError, NotImplementedError):
        stream = io.BytesIO(data) if isinstance(data, bytes) else cast(IO[bytes], data)
        names = zipfile.ZipFile(stream).namelist()
    if names is None:
        return "this is a damaged or truncated zip archive, such as a MediaPipe .task bundle, and not a model"
    models = [name for name in names if name.lower().endswith((".tflite", ".task", ".onnx"))]
    if not models:
        return f"this is a zip archive with no .onnx or .tflite file in it; it holds {_listed(names)}"
    kind = "a zip archive" if models[0].lower().endswith(".onnx") else "a MediaPipe .task bundle"
    has_bundles = any(name.lower().endswith(".task") for name in models)
    return (
        f"this is {kind}, not a model. It holds {_listed(models)}: unpack it with "
        f"`python -m zipfile -e FILE FOLDER`{', and each .task in it too,' * has_bundles} "
        "and load each model by itself"
    )


def _listed(names: list[str]) -> str:
    shown = ", ".join([repr(name[:100]) for name in names[:_MOST_NAMED]]) or "nothing"
    return shown if len(names) <= _MOST_NAMED else f"{shown} and {len(names) - _MOST_NAMED} more"
