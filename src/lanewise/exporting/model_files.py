"""The files that a model is read from, which nothing may replace."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lanewise.errors import ModelError, ignoring, refusing
from lanewise.forking import imported
from lanewise.importers.locations import locate


def model_files(model: object) -> Iterator[Path]:
    """Its own file and its external data, even what no operator reads. Nothing is parsed until asked for."""
    if not isinstance(model, str | os.PathLike):
        return
    path, external_data = locate(os.fsdecode(model))
    yield path
    locations: set[str] = set()
    with ignoring(ModelError), refusing("the model is damaged"):  # loading it reports the cause
        # A pipe can be read only once, and a TFLite file has no external data.
        if path.is_file() and (contents := path.read_bytes())[4:8] != b"TFL3":
            locations.update(_locations(imported("onnx").load_model_from_string(contents)))
    for location in locations:
        with ignoring(ModelError):
            if isinstance(file := external_data(location), Path):
                yield file


def _locations(message: Any) -> Iterator[str]:
    """Tensors can be anywhere: in attributes, in the graphs of branches and in functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from [entry.value for entry in message.external_data if entry.key == "location"]
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from _locations(child)
