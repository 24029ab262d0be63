"""`lanewise.export`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import tee
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lanewise import settings
from lanewise.api.state import check_state
from lanewise.compiler.templates import Compiler
from lanewise.covering.space import Space
from lanewise.errors import InputError
from lanewise.executable.image import StoredWeights
from lanewise.exporting.destinations import Destinations, remove_if_ours
from lanewise.exporting.job import ExportJob, constants_of
from lanewise.exporting.model_files import model_files
from lanewise.exporting.objects import IrModules, model_object
from lanewise.exporting.ranges import InputShapes, input_ranges
from lanewise.exporting.sources import c_sources
from lanewise.exporting.web.files import web_files, web_names
from lanewise.exporting.web.page import PAGE, is_page_for, page_files
from lanewise.exporting.web.variants import BYTE_PRODUCTS
from lanewise.graph.limits import Limits, applying
from lanewise.importers import ends_for, read_model
from lanewise.program.boxes import Boxes
from lanewise.program.preprocess import Preprocess
from lanewise.targets import TARGETS, WEB, Precision, Target

if TYPE_CHECKING:
    import onnx


def export(
    model: "str | PathLike[str] | bytes | onnx.ModelProto",
    folder: str | PathLike[str],
    *,
    target: str,
    os: str | None = None,
    name: str = "model",
    shapes: InputShapes | None = None,
    signature: str | None = None,
    preprocess: Preprocess | None = None,
    postprocess: Boxes | None = None,
    labels: Sequence[str] | None = None,
    threads: int = 4,
    precision: Precision | None = None,
    state: Literal["reset"] | None = None,
    limits: Limits = Limits(),  # noqa: B008
    overwrite: bool = False,
) -> list[Path]:
    """Writes NAME.o, NAME.h and main.c into `folder`, all or none, and returns their paths.

    For the target "wasm" they are NAME.mjs with its types, code and weights, and perhaps index.html.
    `shapes` gives each open extent a number or a range. `threads` is the most that can share one run.
    The state of a model such as a TFLite LSTM goes from run to run, unless `state` is "reset".
    `signature`, `preprocess`, `postprocess` and `limits` are those of `load`, and `limits.nodes` also bounds
    the trips of one run's loops. A frame may have sides of up to 16,384 pixels, unless it is in `shapes`.
    `labels` name the classes on the page of an export to wasm, in place of those in the model's file.
    A file that is in the way is replaced only if it is our own unedited output, or with `overwrite`.
    """
    if target not in list(TARGETS):
        raise InputError(f"unknown target {target!r}; choose from {', '.join(TARGETS)}")
    systems = list(TARGETS[target].architecture.triples)
    if (os := systems[0] if os is None else os) not in systems:
        raise InputError(f"there is no {target} for os {os!r}; choose from {', '.join(systems)}")
    if not isinstance(name, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(
            f"the name must be a letter and up to 63 letters, digits or underscores, not {name!r}"
        )
    if not isinstance(folder, str | PathLike):
        raise InputError(f"the folder must be a path, not {type(folder).__name__}")
    check_state(state)
    if not isinstance(limits, Limits):
        raise InputError(f"limits must be a lanewise.Limits, not {type(limits).__name__}")
    if not isinstance(overwrite, bool):
        raise InputError(f"overwrite must be True or False, not {overwrite!r}")
    threads = settings.thread_count(threads)
    processor = replace(TARGETS[target], precision=settings.precision(precision))
    is_web = os == WEB
    if labels is not None and not is_web:
        raise InputError(f"labels are for the page of an export to wasm; one to {target} has none")
    paths = [Path(folder, file) for file in (web_names if is_web else _c_names)(name)]
    inputs, inputs_again = tee(model_files(model))  # to list them may take a parse of the model
    Destinations(paths, inputs, named=False, overwrite=overwrite)  # to refuse before the work
    largest = (1 << processor.architecture.word_bits - 1) - 1
    limits = replace(limits, nodes=min(limits.nodes, largest))
    with applying(limits):
        source, space = (
            read_model(model, "warn", signature, ends_for(model, preprocess, postprocess)),
            Space(),
        )
        if state == "reset":
            source = replace(source, interface=replace(source.interface, state=()))
        ranges = input_ranges(source.interface, shapes)
        space.tie(source.interface.inputs, ranges)
    job = ExportJob(source, ranges, space, name, os, threads, limits)
    if is_web:
        interface, files = web_files(job, processor)
        files |= page_files(interface, source.interface, model, labels, files[f"{name}.mjs"])
    else:
        files = _c_files(job, processor)
    written = {Path(folder, file): contents for file, contents in files.items()}
    Destinations(list(written), inputs_again, named=False, overwrite=overwrite).write(written)
    if is_web:
        _remove_leftovers(Path(folder), name, files)
    return list(written)


def _remove_leftovers(folder: Path, name: str, written: Collection[str]) -> None:
    """Those files of an earlier export for the web, under the same name, that this one does not have."""
    optional = [f"{name}.{variant.suffix}" for variant in BYTE_PRODUCTS]
    if is_page_for(folder / PAGE, name):
        optional.append(PAGE)
    for file in optional:
        if file not in written:
            remove_if_ours(folder / file)


def _c_names(name: str) -> list[str]:
    return [f"{name}.o", f"{name}.h", "main.c"]


def _c_files(job: ExportJob, target: Target) -> dict[str, bytes]:
    covers = job.covers(Compiler(target, 1, generate=IrModules()))
    weights = StoredWeights(constants_of(covers))
    entries = job.entry_points(target, covers, weights.offset)
    sources = [text.encode("ascii") for text in c_sources(entries.interface, entries.workspace_bytes)]
    return dict(zip(_c_names(job.name), [model_object(entries, weights), *sources], strict=True))
