"""ONNX and TFLite files into the graph. Opset versions, padding spellings and format quirks end here."""

import os
from typing import TYPE_CHECKING, Literal, cast

from lanewise.errors import InputError, refusing
from lanewise.forking import imported
from lanewise.graph.source import Source
from lanewise.importers.locations import Beside, locate, nowhere, reading

if TYPE_CHECKING:
    from onnx import ModelProto


def read_model(
    model: "str | os.PathLike[str] | bytes | ModelProto", fallback: Literal["warn", "error"]
) -> Source:
    """Parse and check a model of either format, told apart by content."""
    if fallback not in ("warn", "error"):
        raise InputError(f"fallback must be 'warn' or 'error', not {fallback!r}")
    beside: Beside = nowhere
    if isinstance(model, str | os.PathLike):
        path, beside = locate(os.fsdecode(model))
        with reading(path):
            model = path.read_bytes()
    elif isinstance(model, bytes | bytearray | memoryview):
        model = bytes(model)
    elif type(model).__name__ != "ModelProto":
        raise InputError(f"expected a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    return parse_model(model, beside, fallback)


def parse_model(model: "bytes | ModelProto", beside: Beside, fallback: Literal["warn", "error"]) -> Source:
    with refusing("the model is damaged"):
        if isinstance(model, bytes) and model[4:8] == b"TFL3":
            return cast(Source, imported(f"{__name__}.tflite.reader").read_tflite(model))
        return cast(Source, imported(f"{__name__}.onnx.reader").read_onnx(model, beside, fallback == "warn"))
