"""`lanewise compile`."""

from typing import Annotated

import typer

import lanewise
from lanewise import settings
from lanewise.cli.ends import CompiledEndOptions, naming_options, with_end_options
from lanewise.cli.loading import compile_progress
from lanewise.cli.options import (
    LimitOptions,
    ModelPath,
    PrecisionOption,
    RangeOptions,
    SignatureOption,
    chosen_limits,
    chosen_ranges,
)
from lanewise.cli.terminal import note, progress

_TARGETS = "Repeatable. Default: this processor's."
_THREADS = "The counts that it runs best on. Repeatable. Default: 1, 2, 4, 8 and 16."


@with_end_options
def compile(
    path: ModelPath,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="Such as net.lanewise.")],
    target: Annotated[list[str] | None, typer.Option(metavar="T", help=_TARGETS)] = None,
    shape: RangeOptions = None,
    signature: SignatureOption = None,
    precision: PrecisionOption = None,
    threads: Annotated[
        list[int] | None, typer.Option("--threads", "-t", min=1, metavar="N", help=_THREADS)
    ] = None,
    limit: LimitOptions = None,
    *,
    ends: CompiledEndOptions,
) -> None:
    """Open the file with lanewise.load_compiled. It holds machine code, so share it as you would a program.

    \b
      lanewise compile model.tflite -o net.lanewise
      lanewise compile model.tflite --target avx2 --target aarch64 -o net.lanewise
      lanewise compile ocr.onnx --shape x=1,3,32:1600:32,32:1600:32 -o ocr.lanewise
      lanewise compile yolov8n.onnx --source bgr --boxes -o yolo.lanewise
    """
    with progress() as bars, compile_progress(bars), naming_options():
        bars.add_task("planning", total=None)
        lanewise.compile(
            path,
            output,
            target=target or None,
            shapes=chosen_ranges(path, signature, shape),
            signature=signature,
            precision=settings.precision(precision),
            threads=threads or None,
            limits=chosen_limits(limit),
            **ends.keywords(path, signature),
        )
    note(f"wrote {output}")  # not to standard output, which may be the file
