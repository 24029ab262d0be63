"""ONNX and TFLite files into the graph. Opset versions, padding spellings and format quirks end here."""

import os
from typing import TYPE_CHECKING, Literal

from lanewise.errors import InputError
from lanewise.graph.source import Source
from lanewise.importers.locations import Beside, fetch, nowhere
from lanewise.importers.operation import refusing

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
        model, beside = fetch(os.fsdecode(model))
    elif isinstance(model, bytes | bytearray | memoryview):
        model = bytes(model)
    elif type(model).__name__ != "ModelProto":
        raise InputError(f"expected a path, bytes or an onnx.ModelProto, not {type(model).__name__}")

    with refusing("the model is damaged"):
        if isinstance(model, bytes) and model[4:8] == b"TFL3":
            from lanewise.importers.tflite.reader import read_tflite

            return read_tflite(model)
        from lanewise.importers.onnx.reader import read_onnx

        return read_onnx(model, beside, may_fall_back=fallback == "warn")
