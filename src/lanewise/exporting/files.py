"""`lanewise.export`."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from lanewise import settings
from lanewise.errors import InputError, reraise_from_signal_handler
from lanewise.exporting.interface import CInterface
from lanewise.exporting.objects import model_object
from lanewise.exporting.sources import c_sources
from lanewise.exporting.tracing import InputShapes, whole_graph
from lanewise.importers import read_model
from lanewise.targets import TARGETS, Precision

if TYPE_CHECKING:
    import onnx


def export(
    model: "str | PathLike[str] | bytes | onnx.ModelProto",
    folder: str | PathLike[str],
    *,
    target: str,
    os: str = "linux",
    name: str = "model",
    shapes: InputShapes | None = None,
    threads: int = 4,
    precision: Precision | None = None,
) -> list[Path]:
    """Writes NAME.o, NAME.h and main.c into `folder`, all or none, and returns their paths.

    `shapes` fixes the inputs that the model leaves open. `threads` is the most that can share one run.
    """
    if target not in list(TARGETS):
        raise InputError(f"unknown target {target!r}; choose from {', '.join(TARGETS)}")
    if os not in (systems := list(TARGETS[target].architecture.triples)):
        raise InputError(f"there is no {target} for os {os!r}; choose from {', '.join(systems)}")
    if not isinstance(name, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(
            f"the name must be a letter and up to 63 letters, digits or underscores, not {name!r}"
        )
    if not isinstance(folder, str | PathLike):
        raise InputError(f"the folder must be a path, not {type(folder).__name__}")
    threads = settings.thread_count(threads)
    processor = replace(TARGETS[target], precision=settings.precision(precision))
    graph, inputs, outputs = whole_graph(read_model(model, "warn"), {} if shapes is None else shapes)
    interface = CInterface(name, processor, os, threads, inputs, outputs)
    code, workspace_bytes = model_object(interface, graph)
    sources = {file: text.encode("ascii") for file, text in c_sources(interface, workspace_bytes).items()}
    try:
        return _write_together(Path(folder), {f"{name}.o": code} | sources)
    except (OSError, ValueError) as error:
        reraise_from_signal_handler(error)
        raise InputError(f"cannot write to {str(folder)!r}: {error}") from None


def _write_together(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Files take their names only once all are written. A failure also removes the folders made for them."""
    for name in files:
        if (folder / name).is_dir():
            raise IsADirectoryError(f"{name} is a folder")
    with ExitStack() as undo:
        for level in reversed((folder, *folder.parents)):
            if not level.is_dir():
                level.mkdir()
                undo.callback(level.rmdir)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            for name, contents in files.items():
                Path(staging, name).write_bytes(contents)
            paths = [Path(staging, name).replace(folder / name) for name in files]
        undo.pop_all()
    return paths
