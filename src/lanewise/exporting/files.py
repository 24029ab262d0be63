"""`lanewise.export`."""

import re
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lanewise import settings
from lanewise.errors import InputError
from lanewise.exporting.destinations import Destinations
from lanewise.exporting.interface import CInterface
from lanewise.exporting.model_files import model_files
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
    state: Literal["reset"] | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Writes NAME.o, NAME.h and main.c into `folder`, all or none, and returns their paths.

    `shapes` fixes the inputs that the model leaves open. `threads` is the most that can share one run.
    A model with state, such as a TFLite LSTM, needs `state` "reset": every run then starts from zero.
    A file that is in the way is replaced only if it is our own unedited output, or with `overwrite`.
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
    if not isinstance(state, str | None) or state not in ("reset", None):
        raise InputError(f"state must be 'reset' or None, not {state!r}")
    if not isinstance(overwrite, bool):
        raise InputError(f"overwrite must be True or False, not {overwrite!r}")
    threads = settings.thread_count(threads)
    processor = replace(TARGETS[target], precision=settings.precision(precision))
    paths = [Path(folder, file) for file in (f"{name}.o", f"{name}.h", "main.c")]
    destinations = Destinations(paths, model_files(model), named=False, overwrite=overwrite)
    source = read_model(model, "warn")
    if source.has_state and state is None:
        raise InputError(
            "the model has state, and an export cannot carry that from one run to the next. "
            'If every run should start from zero, give --state reset (state="reset" in Python)'
        )
    graph, inputs, outputs = whole_graph(source, {} if shapes is None else shapes)
    interface = CInterface(name, processor, os, threads, inputs, outputs)
    code, workspace_bytes = model_object(interface, graph)
    header, sample = c_sources(interface, workspace_bytes)
    destinations.write(dict(zip(paths, [code, header.encode("ascii"), sample.encode("ascii")], strict=True)))
    return paths
