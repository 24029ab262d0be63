"""What is packed into a model file beside its graph: TFLite's metadata, and a zip archive at the end.

A compiled file has both in its header.
"""

import ast
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import tflite
from flatbuffers.number_types import Float32Flags, Uint8Flags

from lanewise.errors import ignoring, refusing
from lanewise.executable.container import MAGIC, FileReader
from lanewise.importers.flat_tables import child, children, integer, numbers, root_of
from lanewise.snapshots import Contents

Numbers = tuple[float, ...]
PackedFile = Path | Contents  # a model or a compiled file

_MOST_BYTES = 1 << 20  # of a packed text
_ULTRALYTICS_FILES = ("metadata.json", "TFLITE_ULTRALYTICS_METADATA.json", "temp_meta.txt", "meta.txt")

# Positions of fields in TFLite's metadata_schema.fbs.
_SUBGRAPH_METADATA = 3  # in ModelMetadata
_INPUT_TENSOR_METADATA = 2  # in SubGraphMetadata
_PROCESS_UNITS = 4  # in TensorMetadata
_OPTIONS_TYPE, _OPTIONS = 0, 1  # in ProcessUnit
_MEAN, _STD = 0, 1  # in NormalizationOptions
_NORMALIZATION_OPTIONS = 1  # a value of _OPTIONS_TYPE


def packed_texts(model: PackedFile) -> dict[str, str]:
    """The .txt and .json files of the archive, by name."""
    texts: dict[str, str] = {}
    with _opened(model) as packed:
        if header := _compiled_header(model, packed):
            return dict(header.get("texts", {}))
        # There may be no archive, and each of its decoders fails in its own way.
        with ignoring(Exception), zipfile.ZipFile(packed) as archive:
            for name in archive.namelist():
                if name.endswith((".txt", ".json")):
                    with archive.open(name) as file:
                        texts[name] = file.read(_MOST_BYTES).decode("utf-8-sig", "replace")
    return texts


def export_notes(model: PackedFile, metadata: Mapping[str, str]) -> dict[str, Any]:
    """`metadata`, and the same keys where Ultralytics packs them into a TFLite file."""
    notes: dict[str, Any] = dict(metadata)
    for name, text in packed_texts(model).items():
        if name in _ULTRALYTICS_FILES:
            with ignoring(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                notes.update(json.loads(text) if name.endswith(".json") else ast.literal_eval(text))
    return notes


def tflite_normalisation(model: PackedFile) -> tuple[Numbers, Numbers] | None:
    """The mean and std that TFLITE_METADATA gives for the first input."""
    with _opened(model) as file:
        if stored := _compiled_header(model, file).get("normalisation"):
            return tuple(stored[0]), tuple(stored[1])
        file.seek(0)
        if (start := file.read(8))[4:] != b"TFL3":
            return None
        contents = start + file.read()
    with refusing("the model's TFLite metadata is damaged"):
        root = tflite.Model.GetRootAs(contents)
        for entry in map(root.Metadata, range(root.MetadataLength())):
            if entry.Name() == b"TFLITE_METADATA":
                return _normalisation(root.Buffers(entry.Buffer()).DataAsNumpy().tobytes())
    return None


def _opened(model: PackedFile) -> BinaryIO:
    if isinstance(model, Path):
        return model.open("rb") if model.is_file() else io.BytesIO()  # a pipe can be read only once
    return io.BytesIO(model)


def _compiled_header(model: PackedFile, file: BinaryIO) -> dict[str, Any]:
    if file.read(len(MAGIC)) != MAGIC:
        return {}
    file.seek(0)
    return FileReader(file, repr(str(model)) if isinstance(model, Path) else "the compiled model").header


def _normalisation(data: bytes) -> tuple[Numbers, Numbers] | None:
    table = root_of(data)
    for field in (_SUBGRAPH_METADATA, _INPUT_TENSOR_METADATA):
        if (table := next(children(table, field), None)) is None:
            return None
    for unit in children(table, _PROCESS_UNITS):
        if integer(unit, _OPTIONS_TYPE, Uint8Flags) == _NORMALIZATION_OPTIONS:
            (options,) = child(unit, _OPTIONS)
            mean, std = (tuple(numbers(options, field, Float32Flags).tolist()) for field in (_MEAN, _STD))
            return mean, std
    return None
