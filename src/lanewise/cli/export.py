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
from lanewise.targets import TARGETS


class ExportState(StrEnum):
    RESET = "reset"


@with_end_options
def export(
    path: ModelPath,
    target: Annotated[str, typer.Option(metavar="T", help=f"One of {', '.join(TARGETS)}.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")],
    os: Annotated[str | None, typer.Option("--os", metavar="OS", help="linux, android or macos.")] = None,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="Starts every C name.")] = "model",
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

    \b
      lanewise export model.onnx --target aarch64 -o pi
      lanewise export detector.onnx --target armv7 --os android --name faces --shape x=1,3,320,320 -o jni
      lanewise export ocr.onnx --target aarch64 --shape x=1,3,32:960:32,32:960:32 -o pi
      lanewise export yolov8n.onnx --target aarch64 --source nv12 --boxes -o pi
    """
    with naming_options():
        files = lanewise.export(
            path,
            output,
            target=target,
            os=os,
            name=name,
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
