"""Arguments that several commands share."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from lanewise.errors import InputError
from lanewise.graph.node import Array
from lanewise.program.interface import TensorInfo
from lanewise.tools.comparing.feeds import sample_feeds
from lanewise.tools.files.arrays import read_arrays

ModelPath = Annotated[
    str, typer.Argument(metavar="MODEL", help="An ONNX or TFLite file, or hf://owner/repo/file.")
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
Force = Annotated[
    bool, typer.Option("--force", help="Replace files that lanewise did not write, but never an input.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def chosen_feeds(
    inputs: Sequence[TensorInfo], paths: Sequence[Path] | None, shapes: Sequence[str] | None
) -> dict[str, Array]:
    if paths and shapes:
        raise typer.BadParameter("give input files or --shape, not both")
    if paths:
        return read_arrays(paths, inputs)
    return sample_feeds(inputs, chosen_shapes(inputs, shapes))


def chosen_shapes(inputs: Sequence[TensorInfo], shapes: Sequence[str] | None) -> dict[str, list[int]]:
    names, chosen = [info.name for info in inputs], {}
    for text in shapes or ():
        name, _, shape = text.rpartition("=")
        if not name and len(names) == 1:
            name = names[0]
        if name not in names:
            known = ", ".join(names)
            raise InputError(f"--shape {text} must start with NAME=, for one of the inputs {known}")
        chosen[name] = extents(shape, "--shape")
    return chosen


def extents(text: str, option: str) -> list[int]:
    if not re.fullmatch(r"\W?[1-9]\d{0,8}(\s*[xX,]\s*[1-9]\d{0,8})*\W?", text) or text[0] == "-":
        raise typer.BadParameter(f"expected positive numbers joined by x, not {text!r}", param_hint=option)
    return [int(number) for number in re.findall(r"\d+", text)]
