"""Arguments that several commands share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from lanewise.cli.loading import local_file
from lanewise.errors import InputError
from lanewise.graph.limits import Limits
from lanewise.graph.node import Array
from lanewise.importers import read_model
from lanewise.program.interface import Interface, TensorInfo
from lanewise.tools.comparing.feeds import sample_feeds
from lanewise.tools.files.arrays import read_arrays

_USUAL_HEIGHT, _USUAL_WIDTH = 1080, 1920  # of a frame of noise

ModelPath = Annotated[
    str, typer.Argument(metavar="MODEL", help="An ONNX or TFLite file, or hf://owner/repo/file.")
]
RunnablePath = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="An ONNX or TFLite file, hf://owner/repo/file, or a .lanewise file."
    ),
]
ArrayPaths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="INPUT", help="A .npy file for each input, or one .npz. Default: seeded noise."),
]
Threads = Annotated[int | None, typer.Option("--threads", "-t", min=1, metavar="N", help="Threads to use.")]
PrecisionOption = Annotated[
    str | None,
    typer.Option("--precision", metavar="P", help="float32 (the default), or fast for 16-bit products."),
]
ShapeOptions = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="[NAME=]1x3x320x320", help="The shape of a dynamic input. Repeatable."),
]
RangeOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="[NAME=]1,3,32:640:32,320",
        help="For a dynamic input: a number for each axis, or FIRST:LAST[:STEP]. Repeatable.",
    ),
]
SignatureOption = Annotated[
    str | None, typer.Option("--signature", metavar="KEY", help="One of a TFLite file's.")
]
LimitOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--limit", metavar="NAME=N", help="A field of lanewise.Limits, such as nodes=1000. Repeatable."
    ),
]
Force = Annotated[
    bool, typer.Option("--force", help="Replace files that lanewise did not write, but never an input.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def chosen_feeds(
    interface: Interface, paths: Sequence[Path] | None, shapes: Sequence[str] | None
) -> dict[str, Array]:
    if paths and shapes:
        raise typer.BadParameter("give input files or --shape, not both")
    if paths:
        return read_arrays(paths, interface.given_inputs)
    least = {  # of a compiled file whose batch cannot be 1
        name: [extents[0] for extents in ranges]
        for name, ranges in interface.ranges.items()
        if ranges and ranges[0][0] > 1 and all(len(extents) == 1 for extents in ranges[1:])
    }
    if (frame := interface.frame) and (preprocess := interface.ends.preprocess):
        usual = (_USUAL_HEIGHT * 3 // 2 if preprocess.is_yuv else _USUAL_HEIGHT), _USUAL_WIDTH, 0
        least[frame.name] = list(map(_nearest, interface.ranges[frame.name], usual))
    return sample_feeds(interface.given_inputs, least | chosen_shapes(interface.given_inputs, shapes))


def _nearest(allowed: range, wanted: int) -> int:
    return min(allowed, key=lambda extent: abs(extent - wanted))


def chosen_shapes(inputs: Sequence[TensorInfo], shapes: Sequence[str] | None) -> dict[str, list[int]]:
    return {name: extents(text, "--shape") for name, text in _by_input(inputs, shapes).items()}


def chosen_ranges(
    path: str, signature: str | None, shapes: Sequence[str] | None
) -> dict[str, list[int | range]]:
    if not shapes:
        return {}
    return {name: _ranges(text) for name, text in _by_input(declared_inputs(path, signature), shapes).items()}


def declared_inputs(path: str, signature: str | None) -> Sequence[TensorInfo]:
    local_file(path)  # refuses a pipe
    return read_model(path, "warn", signature).interface.inputs


def _by_input(inputs: Sequence[TensorInfo], shapes: Sequence[str] | None) -> dict[str, str]:
    names, chosen = [info.name for info in inputs], dict[str, str]()
    for text in shapes or ():
        name, _, shape = text.rpartition("=")
        if not name and len(names) == 1:
            name = names[0]
        if name not in names:
            known = ", ".join(names)
            raise InputError(f"--shape {text} must start with NAME=, for one of the inputs {known}")
        chosen[name] = shape
    return chosen


def _ranges(text: str) -> list[int | range]:
    axis = r"([1-9]\d{0,8}|\d{1,9}(:\d{1,9}){1,2})"
    if not re.fullmatch(rf"[^\w:-]?{axis}(\s*[xX,]\s*{axis})*[^\w:]?", text):
        problem = f"expected positive numbers or FIRST:LAST[:STEP], joined by commas, not {text!r}"
        raise typer.BadParameter(problem, param_hint="--shape")
    return [_range(part) if ":" in part else int(part) for part in re.findall(r"[\d:]+", text)]


def _range(text: str) -> range:
    first, last, step = [*map(int, text.split(":")), 1][:3]
    if last < first or step == 0 or (last - first) % step:
        problem = f"{text} must go up from FIRST to LAST in whole steps, as both ends are included"
        raise typer.BadParameter(problem, param_hint="--shape")
    return range(first, last + 1, step)


def chosen_limits(options: Sequence[str] | None) -> Limits:
    chosen, names = {}, list(vars(Limits()))
    for text in options or ():
        name, _, number = text.partition("=")
        if name not in names or not re.fullmatch(r"\d{1,18}", number):
            problem = f"expected NAME=N, for one of {', '.join(names)}, not {text!r}"
            raise typer.BadParameter(problem, param_hint="--limit")
        chosen[name] = int(number)
    return Limits(**chosen)


def extents(text: str, option: str) -> list[int]:
    if not re.fullmatch(r"\W?[1-9]\d{0,8}(\s*[xX,]\s*[1-9]\d{0,8})*\W?", text) or text[0] == "-":
        raise typer.BadParameter(f"expected positive numbers joined by x, not {text!r}", param_hint=option)
    return [int(number) for number in re.findall(r"\d+", text)]
