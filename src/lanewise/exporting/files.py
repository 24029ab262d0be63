"""`lanewise.export`."""

import re
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lanewise import settings
from lanewise.errors import InputError
from lanewise.exporting.compiling import InputShapes, compilations, fixed_inputs, fixed_outputs
from lanewise.exporting.destinations import Destinations
from lanewise.exporting.interface import CInterface
from lanewise.exporting.model_files import model_files
from lanewise.exporting.objects import model_object, require_addressable
from lanewise.exporting.sources import c_sources
from lanewise.graph.limits import Limits, applying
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
    limits: Limits = Limits(),  # noqa: B008
    overwrite: bool = False,
) -> list[Path]:
    """Writes NAME.o, NAME.h and main.c into `folder`, all or none, and returns their paths.

    `shapes` fixes the inputs that the model leaves open. `threads` is the most that can share one run.
    A model with state, such as a TFLite LSTM, needs `state` "reset": every run then starts afresh.
    `limits` are those of `load`, and `limits.nodes` also bounds the trips that one run's loops may make.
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
    if not isinstance(limits, Limits):
        raise InputError(f"limits must be a lanewise.Limits, not {type(limits).__name__}")
    if not isinstance(overwrite, bool):
        raise InputError(f"overwrite must be True or False, not {overwrite!r}")
    threads = settings.thread_count(threads)
    processor = replace(TARGETS[target], precision=settings.precision(precision))
    paths = [Path(folder, file) for file in (f"{name}.o", f"{name}.h", "main.c")]
    destinations = Destinations(paths, model_files(model), named=False, overwrite=overwrite)
    with applying(limits):
        source = read_model(model, "warn")
        if source.interface.state and state is None:
            raise InputError(
                "the model has state, and an export cannot carry that from one run to the next. "
                'If every run should start afresh, give --state reset (state="reset" in Python)'
            )
        inputs = fixed_inputs(source.interface, {} if shapes is None else shapes)
        require_addressable(processor, *[tensor.bytes for tensor in inputs])
        compiled = compilations(source, inputs, processor, list(dict.fromkeys([1, threads])))
    outputs = fixed_outputs(source.interface, compiled[0])
    interface = CInterface(name, processor, os, threads, limits.nodes, inputs, outputs)
    code, workspace_bytes = model_object(interface, compiled, limits)
    header, sample = c_sources(interface, workspace_bytes)
    destinations.write(dict(zip(paths, [code, header.encode("ascii"), sample.encode("ascii")], strict=True)))
    return paths
