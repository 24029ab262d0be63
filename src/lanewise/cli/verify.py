"""`lanewise verify`."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lanewise.cli.loading import compile_progress, first_run, load, local_file
from lanewise.cli.meaning import Evaluation
from lanewise.cli.options import ArrayPaths, Json, ModelPath, Shapes, Threads, chosen_feeds
from lanewise.cli.references import reference_outputs
from lanewise.cli.terminal import progress, shape_text, show, show_json, show_table
from lanewise.racing.engines import Job
from lanewise.racing.match import TOLERANCE, difference

if TYPE_CHECKING:
    from lanewise.lowering.plan import Plan

# A sum that lands near a half rounds either way, and later layers carry that step on.
_QUANTISED_TOLERANCE = 0.15
_TOLERANCES = (
    f"Of an output's largest magnitude. Default: {TOLERANCE}, or {_QUANTISED_TOLERANCE} if quantised."
)


def verify(
    path: ModelPath,
    inputs: ArrayPaths = None,
    shape: Shapes = None,
    tolerance: Annotated[float | None, typer.Option(min=0, metavar="SHARE", help=_TOLERANCES)] = None,
    numpy: Annotated[
        bool, typer.Option("--numpy", help="Compare with the NumPy meaning in any case.")
    ] = False,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """That is ONNX Runtime or LiteRT where installed, else NumPy. Exits with 1 if they differ.

    \b
      lanewise verify model.onnx
      lanewise verify model.tflite input.npy --tolerance 0.05
    """
    from lanewise import settings
    from lanewise.cli.outline import outline

    with load(path, threads) as model:
        feeds = chosen_feeds(model.inputs, inputs, shape)
        outputs, plans = first_run(model, feeds)
    job = Job(local_file(path), feeds, tuple(outputs), settings.thread_count(threads))
    reference, expected = reference_outputs(job, numpy)
    if tolerance is None:
        scaled = any(info.scale for info in (*model.inputs, *model.outputs))
        tolerance = _QUANTISED_TOLERANCE if scaled or outline(job.path.read_bytes()).quantises else TOLERANCE
    checks: dict[str, Any] = {
        name: {
            "shape": found.shape,
            "difference": difference(found, right) if found.shape == right.shape else math.inf,
        }
        for (name, found), right in zip(outputs.items(), expected, strict=True)
    }
    matches = all(check["difference"] <= tolerance for check in checks.values())
    report = {
        "model": path,
        "reference": reference,
        "tolerance": tolerance,
        "match": matches,
        "outputs": checks,
    }
    if not matches:
        report["divergence"] = _divergence(job, plans, tolerance)
    (show_json if as_json else _show)(report)
    if not matches:
        raise typer.Exit(1)


def _divergence(job: Job, plans: "Sequence[Plan]", tolerance: float) -> dict[str, Any] | None:
    from lanewise.cli.divergence import first_divergence
    from lanewise.importers import read_model

    stretches = Evaluation(read_model(job.path, "warn"), job.feeds)
    first_steps = accumulate((len(plan.steps) for plan in plans), initial=0)
    with progress() as bars, compile_progress(bars):
        for plan, (graph, arrays), first in zip(plans, stretches, first_steps, strict=False):
            if found := first_divergence(graph, arrays, plan.target, job.threads, tolerance, first):
                return asdict(found)
    return None


def _show(report: Any) -> None:
    limit = report["tolerance"]
    rows = [
        [
            name,
            shape_text(c["shape"]),
            f"{c['difference']:.1e}",
            "ok" if c["difference"] <= limit else "DIFFERS",
        ]
        for name, c in report["outputs"].items()
    ]
    show_table(["output", "shape", ">difference", ""], rows)
    verdict, style = ("Matches", "green") if report["match"] else ("Does not match", "red")
    show(f"{verdict} {report['reference']} within {limit:g} of each output's largest magnitude.", style)
    if found := report.get("divergence"):
        step = "a view" if found["step"] is None else f"step {found['step']} ({found['kernel']})"
        nodes = ", ".join(found["nodes"])
        show(f"First to diverge from NumPy: {step}, at {nodes}, by {found['difference']:.1e}.")
    elif not report["match"]:
        show("No step diverges from the NumPy meaning: the engines read an operator, or round, differently.")
