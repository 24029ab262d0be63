"""`lanewise.export`."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from lanewise import settings
from lanewise.api.state import check_state
from lanewise.compiler.templates import Compiler
from lanewise.covering.program import Cover, cover_model
from lanewise.covering.space import Space
from lanewise.errors import InputError, UnsupportedError, prefixed
from lanewise.executable.image import StoredWeights
from lanewise.exporting.destinations import Destinations
from lanewise.exporting.entries import EntryPoints
from lanewise.exporting.interface import CArray, CInterface, state_offsets
from lanewise.exporting.linked import Linked
from lanewise.exporting.measures import Measures
from lanewise.exporting.model_files import model_files
from lanewise.exporting.objects import IrModules, model_object, require_addressable
from lanewise.exporting.ranges import InputShapes, input_ranges
from lanewise.exporting.sources import c_sources
from lanewise.exporting.web.files import web_files, web_names
from lanewise.exporting.web.page import page_files
from lanewise.exporting.web.weights import RecordedConstants, ShippedWeights
from lanewise.graph.limits import Limits, applying
from lanewise.importers import ends_for, read_model
from lanewise.importers.compositions.decompositions import computed_type
from lanewise.program.boxes import Boxes
from lanewise.program.interface import Ranges, TensorInfo
from lanewise.program.parts import KNOWN_DRAW
from lanewise.program.preprocess import Preprocess
from lanewise.program.source import Source
from lanewise.shapes.sizes import specialise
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
    paths = [
        Path(folder, file) for file in (web_names(name) if is_web else (f"{name}.o", f"{name}.h", "main.c"))
    ]
    destinations = Destinations(paths, model_files(model), named=False, overwrite=overwrite)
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
        inputs = tuple([_input(info, ranges[info.name]) for info in source.interface.inputs])
        require_addressable(processor, *[tensor.most_bytes for tensor in inputs])
        compiler = Compiler(processor, 1, constants := RecordedConstants(), generate=IrModules())
        covers = _covers(source, inputs, compiler, list(dict.fromkeys([1, threads])), space)
    templates = [template for cover in covers for template in cover.model.templates]
    weights = ShippedWeights(templates, constants, compiler) if is_web else StoredWeights(templates)
    bounded = replace(limits, memory_bytes=min(limits.memory_bytes, largest))
    word_bytes = processor.architecture.word_bits // 8
    programs = [
        Linked(x, weights, bounded, word_bytes, f"lanewise.{number}") for number, x in enumerate(covers)
    ]
    initial = [variable.initial for variable in source.interface.state]
    if draws := covers[0].model.program.draws:
        initial.append(np.zeros(KNOWN_DRAW.shape, KNOWN_DRAW.dtype))
    measures = Measures(list(ranges.values()), programs, state_offsets(initial)[-1], space, limits)
    workspace_bytes, *most_bytes = specialise([measures.most.workspace, *measures.most.outputs])
    _require_bounded(processor, workspace_bytes, *most_bytes)
    outputs = tuple(
        [
            CArray(
                info.name,
                covers[0].result_shape(i, space),
                computed_type(info.dtype),
                info.scale,
                info.zero_point,
                most_bytes[i],
            )
            for i, info in enumerate(source.interface.outputs)
        ]
    )
    ranks = [len(x.shape) for tensors, _ in covers[0].results for x in (*covers[0].inputs, *tensors)]
    interface = CInterface(
        name=name,
        target=processor,
        os=os,
        threads=threads,
        most_trips=limits.nodes,
        inputs=inputs[: len(source.interface.given_inputs)],
        outputs=outputs,
        most_rank=max(1, *ranks),
        state=initial,
        draws=draws,
        preprocess=source.interface.ends.preprocess,
        postprocess=source.interface.ends.postprocess,
    )
    entries = EntryPoints(interface, programs, measures)
    if isinstance(weights, ShippedWeights):
        page = page_files(interface, source.interface, model, labels)
        files = {Path(folder, file): data for file, data in (web_files(entries, weights) | page).items()}
    else:
        sources = [text.encode("ascii") for text in c_sources(interface, workspace_bytes)]
        files = dict(zip(paths, [model_object(entries, weights), *sources], strict=True))
    destinations.write(files)
    return list(files)


def _input(info: TensorInfo, ranges: Ranges) -> CArray:
    shape, dtype = tuple([x[0] if len(x) == 1 else None for x in ranges]), computed_type(info.dtype)
    most_bytes = math.prod([x[-1] for x in ranges], start=dtype.itemsize)
    return CArray(info.name, shape, dtype, info.scale, info.zero_point, most_bytes, ranges)


def _covers(
    source: Source, inputs: Sequence[CArray], compiler: Compiler, thread_counts: Sequence[int], space: Space
) -> list[Cover]:
    """One for each count. They share their weights."""
    definition, ranges = source.definition, [tensor.ranges for tensor in inputs]
    declared = [*[tensor.shape for tensor in inputs], *[x.initial.shape for x in source.interface.state]]
    with prefixed("cannot export the model"):
        covers = [
            cover_model(definition, ranges, declared, replace(compiler, threads=n), space)
            for n in thread_counts
        ]
        if list(covers[0].declared) != declared:
            raise UnsupportedError(
                "a run changes the shape of its state. If every run should start afresh, give --state reset "
                '(state="reset" in Python)'
            )
    return covers


def _require_bounded(target: Target, *sizes: int) -> None:
    if max(sizes) >= (most := min(Limits().memory_bytes, 1 << target.architecture.word_bits - 1)):
        raise UnsupportedError(
            f"a run may need an array of {max(sizes)} bytes, too large for an export to {target.name}, which "
            f"takes under {most}. Narrow the ranges. If the data decides a size, lower the limits on nodes, "
            "which bounds the trips of loops, or on memory_bytes"
        )
