"""`lanewise export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import lanewise
from lanewise import settings
from lanewise.cli.ends import CompiledEndOptions, naming_options, with_end_options
from lanewise.cli.options import (
    Force,
    LimitOptions,
    ModelPath,
    PrecisionOption,
    RangeOptions,
    SignatureOption,
    chosen_limits,
    chosen_ranges,
)
from lanewise.cli.terminal import show
from lanewise.importers.labels import read_labels
from lanewise.targets import TARGETS

_OS = "linux (the default), android or macos. Not for wasm."
_NAME = "Names the files, and starts every C name."
_LABELS = "For wasm: class names, one to a line, for index.html. Default: those in the model's file."


class ExportState(StrEnum):
    RESET = "reset"


@with_end_options
def export(
    path: ModelPath,
    target: Annotated[str, typer.Option(metavar="T", help=f"One of {', '.join(TARGETS)}.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")],
    os: Annotated[str | None, typer.Option("--os", metavar="OS", help=_OS)] = None,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help=_NAME)] = "model",
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help=_LABELS)] = None,
    shape: RangeOptions = None,
    signature: SignatureOption = None,
    threads: Annotated[
        int,
        typer.Option("--threads", "-t", min=1, metavar="N", help="The most threads that can share a run."),
    ] = 4,
    precision: PrecisionOption = None,
    state: Annotated[
        ExportState | None, typer.Option("--state", help="Start every run of a model with state afresh.")
    ] = None,
    limit: LimitOptions = None,
    force: Force = False,
    *,
    ends: CompiledEndOptions,
) -> None:
    """Writes NAME.o, NAME.h and main.c. No compiler is needed until you link them.

    For wasm it writes NAME.mjs with its types, code and weights, and for a picture model an index.html that
    tries it. There, any option for pictures implies --source rgba, so that the model takes an ImageData.

    \b
      lanewise export model.tflite --target wasm -o web
      lanewise export mobilenet.tflite --target wasm --preset signed --fit crop --labels labels.txt -o web
      lanewise export model.onnx --target aarch64 -o pi
      lanewise export detector.onnx --target armv7 --os android --name faces --shape x=1,3,320,320 -o jni
      lanewise export ocr.onnx --target aarch64 --shape x=1,3,32:960:32,32:960:32 -o pi
      lanewise export yolov8n.onnx --target aarch64 --source nv12 --boxes -o pi
    """
    if target == "wasm":
        if os is not None:
            raise typer.BadParameter("an export to wasm runs on any system", param_hint="--os")
        ends = ends.with_usual_source("rgba")
    with naming_options():
        files = lanewise.export(
            path,
            output,
            target=target,
            os=os,
            name=name,
            labels=read_labels(labels) if labels else None,
            shapes=chosen_ranges(path, signature, shape),
            signature=signature,
            limits=chosen_limits(limit),
            threads=threads,
            precision=settings.precision(precision),
            state="reset" if state else None,
            overwrite=force,
            **ends.keywords(path, signature),
        )
    for file in files:
        show(file)
