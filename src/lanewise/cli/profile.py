"""`lanewise profile`."""

from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from lanewise.api.roofline import peak_bandwidth, peak_flops
from lanewise.cli.loading import first_run, load_runnable
from lanewise.cli.options import (
    ArrayPaths,
    Json,
    PrecisionOption,
    RunnablePath,
    ShapeOptions,
    Threads,
    chosen_feeds,
)
from lanewise.cli.terminal import note, show, show_json, show_steps
from lanewise.exporting.destinations import Destinations
from lanewise.exporting.model_files import model_files
from lanewise.tools.profile_page import COLUMNS, page, summary

_PAST_EVERY_CACHE = 1 << 27


def profile(
    path: RunnablePath,
    inputs: ArrayPaths = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page with plots.")] = None,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="List only the steps that lose most time.")
    ] = None,
    shape: ShapeOptions = None,
    threads: Threads = None,
    precision: PrecisionOption = None,
    as_json: Json = False,
) -> None:
    """A step's limit is the longer of its arithmetic at the peak rate and a plain copy of its bytes.

    \b
      lanewise profile model.onnx --threads 1 --top 10
      lanewise profile model.onnx --html profile.html
    """
    destination = Destinations([html] if html else [], chain(inputs or (), model_files(path)), named=True)
    report = _measure(path, inputs, shape, threads, precision)
    if html:
        destination.write({html: page(report).encode(errors="backslashreplace")})
        note(f"saved {html}")
    headline = summary(report)
    if top:
        report["steps"].sort(key=lambda step: step["limit_seconds"] - step["seconds"])
        del report["steps"][top:]
    if as_json:
        show_json(report)
        return
    if top or not html:
        head = [(">" if column.is_number else "") + column.title for column in COLUMNS]
        show_steps(head, [[column.text(step) for column in COLUMNS] for step in report["steps"]])
    show(headline)


def _measure(
    path: str, inputs: list[Path] | None, shapes: list[str] | None, threads: int | None, precision: str | None
) -> dict[str, Any]:
    with load_runnable(path, threads, precision) as model:
        feeds = chosen_feeds(model.interface, inputs, shapes)
        first_run(model, feeds)
        steps = model.profile(feeds)
        target, threads = model._loaded().target, model._loaded().threads
    total = sum(step.seconds for step in steps)
    return {
        "model": path,
        "target": target.name,
        "threads": threads,
        "precision": target.precision,
        "seconds": total,
        "limits": {
            "gflops": peak_flops(target) * threads / 1e9,
            "cache_gbps": peak_bandwidth(0) * threads / 1e9,
            "memory_gbps": peak_bandwidth(_PAST_EVERY_CACHE) * threads / 1e9,
        },
        "steps": [
            {"step": number, **asdict(step), "share_of_time": step.seconds / total}
            | {"gflops": step.gflops, "gbps": step.gbps, "share_of_limit": step.share_of_limit}
            for number, step in enumerate(steps)
        ],
    }
