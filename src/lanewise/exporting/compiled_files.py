"""`lanewise.compile`."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from os import PathLike, fspath, sep
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import lanewise
from lanewise import settings
from lanewise.compiler.templates import Compiler
from lanewise.covering.program import Cover, cover_model
from lanewise.covering.space import Space
from lanewise.errors import InputError, LanewiseError, ModelError, UnsupportedError, ignoring, prefixed
from lanewise.executable.assembler import assemble
from lanewise.executable.container import FileWriter
from lanewise.executable.frame import Base
from lanewise.executable.header import interface_entries, steps_text
from lanewise.executable.image import ProgramImage, StoredWeights
from lanewise.executable.linking import link
from lanewise.exporting.destinations import Destinations
from lanewise.exporting.job import constants_of
from lanewise.exporting.model_files import model_files
from lanewise.exporting.ranges import InputShapes, input_ranges
from lanewise.graph.limits import Limits, applying
from lanewise.importers import contents_of, ends_for, find_model, parse_model
from lanewise.importers.ends.pictures import PictureInput
from lanewise.importers.packed import packed_texts, tflite_normalisation
from lanewise.program.boxes import Boxes
from lanewise.program.ends import Ends
from lanewise.program.interface import Interface, Ranges
from lanewise.program.parts import only_subgraph
from lanewise.program.preprocess import Preprocess
from lanewise.program.source import Source
from lanewise.targets import TARGETS, Precision, Target

if TYPE_CHECKING:
    import onnx

_THREAD_COUNTS = 1, 2, 4, 8, 16


def compile(
    model: "str | PathLike[str] | bytes | onnx.ModelProto",
    path: str | PathLike[str],
    *,
    target: str | Sequence[str] | None = None,
    shapes: InputShapes | None = None,
    signature: str | None = None,
    preprocess: Preprocess | None = None,
    postprocess: Boxes | None = None,
    precision: Precision | None = None,
    threads: int | Sequence[int] | None = None,
    limits: Limits = Limits(),  # noqa: B008
) -> Path:
    """Writes the compiled file that `load_compiled` opens, and returns its path.

    `target` is one or several, by default this processor's. `shapes` gives each open extent a number or a
    range. The file runs on any number of threads, and best on those in `threads`: by default 1, 2, 4, 8, 16.
    `signature`, `preprocess`, `postprocess`, `precision` and `limits` are those of `load`. A frame may have
    sides of up to 16,384 pixels, unless it is in `shapes`.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"the compiled file needs a path, not {type(path).__name__}")
    if fspath(path).endswith(("/", sep)):
        raise InputError(f"{fspath(path)!r} names a folder; give a file, such as net.lanewise")
    if not isinstance(limits, Limits):
        raise InputError(f"limits must be a lanewise.Limits, not {type(limits).__name__}")
    targets = _targets(target, precision := settings.precision(precision))
    counts = sorted(map(settings.thread_count, _several(threads, "threads") or _THREAD_COUNTS))
    destination = Destinations([path := Path(path)], model_files(model), named=True)
    with applying(limits):
        file, external_data = find_model(model)
        ends = ends_for(model, preprocess, postprocess)
        parse = partial(parse_model, contents_of(file), external_data, "warn", signature)
        source = parse(ends=ends)
        ranges, space = input_ranges(source.interface, shapes), Space()
        space.tie(source.interface.inputs, ranges)
        _refuse_foreign_types(source.interface)
        with prefixed("cannot compile the model ahead of time"):
            covers = {x: dict(_covers(source, ranges, x, counts, space)) for x in targets}
        head = None if preprocess or postprocess else _proven_head(source.interface, parse)
    writer, first = FileWriter(), covers[targets[0]][counts[0]]
    weights = StoredWeights(constants_of([cover for own in covers.values() for cover in own.values()]))
    header: dict[str, Any] = {
        "lanewise": lanewise.__version__,
        "precision": precision,
        "limits": asdict(limits),
        "head": head,
    }
    header |= interface_entries(_narrowed(source.interface, ranges, first, space), first.declared, writer)
    if isinstance(file, Path):
        header["texts"] = packed_texts(file)
        with ignoring(ModelError):  # only `lanewise run` reads it, and then asks for what is missing
            header["normalisation"] = tflite_normalisation(file)
    header["targets"] = [_target_entry(x, covers[x], weights, limits, writer) for x in targets]
    header["weights"] = writer.section(weights.pieces)
    destination.write({path: writer.file(header)})
    return path


def _several(given: Any, name: str) -> list[Any]:
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(given, str | bytes) or not isinstance(given, Sequence):
        return [] if given is None else [given]
    if not given:
        raise InputError(f"{name} must not be empty")
    return [x for position, x in enumerate(given) if x not in given[:position]]


def _targets(names: object, precision: Precision) -> list[Target]:
    known = [name for name, target in TARGETS.items() if target.architecture.word_bits == 64]
    for name in (chosen := _several(names, "target")):
        if name not in known:
            problem = f"{name} has only `export`" if name in list(TARGETS) else f"unknown target {name!r}"
            raise InputError(f"{problem}; a compiled file can be for {', '.join(known)}")
    return [replace(TARGETS[name], precision=precision) for name in chosen] or [
        settings.host_target(precision)
    ]


def _refuse_foreign_types(interface: Interface) -> None:
    for info in interface.inputs + interface.outputs:
        if info.dtype.isbuiltin != 1:
            raise UnsupportedError(f"{info.name!r} is {info.dtype}, a type that NumPy alone does not have")


def _proven_head(interface: Interface, parse: Callable[..., Source]) -> str | None:
    """For `lanewise run`, which will not have the graph that proves it."""
    if any(map(PictureInput.of, interface.inputs)):
        with ignoring(LanewiseError):  # it is no detector, or one that `run` must ask about
            boxes = parse(ends=Ends(postprocess=Boxes())).interface.ends.postprocess
            return boxes.head if boxes else None
    return None


def _covers(
    source: Source, ranges: Mapping[str, Ranges], target: Target, counts: Sequence[int], space: Space
) -> Iterator[tuple[int, Cover]]:
    """Open extents stay open even for one size, as they do in `load`, so that the two round alike."""
    definition, compiler = source.definition, Compiler(target, 1)
    declared = source.interface.shapes_of(definition.program.inputs)
    for threads in counts:
        cover = cover_model(
            definition, list(ranges.values()), declared, replace(compiler, threads=threads), space
        )
        yield threads, cover
        if all(template.threads < threads for template in cover.model.templates):
            break  # it has no work for more


def _narrowed(interface: Interface, ranges: Mapping[str, Ranges], cover: Cover, space: Space) -> Interface:
    """With a number for each extent that can have only one."""
    inputs, outputs = [], []
    for info in interface.inputs:
        pairs = zip(ranges[info.name], info.shape or [None] * len(ranges[info.name]), strict=True)
        inputs.append(replace(info, shape=tuple([x[0] if len(x) == 1 else name for x, name in pairs])))
    for position, info in enumerate(interface.outputs):
        shape = cover.result_shape(position, space)
        outputs.append(info if shape is None or None in shape else replace(info, shape=shape))
    return replace(interface, inputs=tuple(inputs), outputs=tuple(outputs), ranges=ranges)


def _target_entry(
    target: Target, covers: Mapping[int, Cover], weights: StoredWeights, limits: Limits, writer: FileWriter
) -> dict[str, Any]:
    """Its programs share one image of code."""
    code, functions = link(ChainMap(*[dict(cover.model.all_code) for cover in covers.values()]))
    programs = [
        {"threads": threads} | _program_entry(cover, functions, weights, limits, writer)
        for threads, cover in covers.items()
    ]
    return {"name": target.name, "code": writer.compressed(code), "programs": programs}


def _program_entry(
    cover: Cover, functions: Mapping[str, int], weights: StoredWeights, limits: Limits, writer: FileWriter
) -> dict[str, Any]:
    model, assembly = cover.model, assemble(cover.model.program, limits)
    image = ProgramImage(model, assembly, weights.offset, word_bytes=8)
    settings = [
        (x.position, Base.CODE, functions[x.base]) if isinstance(x.base, str) else x for x in image.settings
    ]
    return {
        "drive": functions[model.drive],
        "serve": next((functions[x.serve] for x in model.templates if x.serve), None),
        "tables": writer.words(image.tables),
        "frame_words": image.frame_words,
        "settings": writer.words(np.array(settings, np.int64).ravel()),
        "outputs": assembly.outputs,
        "only_subgraph": only_subgraph(model.program.body),
        "stops": [(position, stop._asdict()) for position, stop in assembly.stops.items()],
        "refusals": list(cover.refusals.items()),
        "templates": [
            {"threads": x.threads, "checks": x.checks, "values": x.value_count}
            | {"steps": writer.compressed(steps_text(x.steps))}
            for x in model.templates
        ],
    }
