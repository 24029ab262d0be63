"""`lanewise verify`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import accumulate
from typing import Annotated, Any

import typer

from lanewise import settings
from lanewise.cli.loading import compile_progress, first_run, has_state, load, local_file
from lanewise.cli.options import (
    ArrayPaths,
    Json,
    ModelPath,
    PrecisionOption,
    ShapeOptions,
    Threads,
    chosen_feeds,
)
from lanewise.cli.terminal import note, progress, show, show_json, show_table
from lanewise.graph.node import Array
from lanewise.importers import read_model
from lanewise.runtime.watching import ReadyPlan
from lanewise.tools.comparing.divergence import Divergence, first_divergence
from lanewise.tools.comparing.engines import Arrays, Job
from lanewise.tools.comparing.feeds import can_be_nudged, nudged_feeds
from lanewise.tools.comparing.match import (
    FAST_TOLERANCE,
    MOST_SPREADS,
    NUDGES,
    TOLERANCE,
    check_output,
    rms_error,
)
from lanewise.tools.comparing.references import reference, with_nudged_weights
from lanewise.tools.comparing.rounding import rounding_errors
from lanewise.tools.meaning import Evaluation
from lanewise.tools.outline import outline
from lanewise.tools.text import counted, shape_text

_HALF_TOLERANCE = 2e-3  # float16 itself is only good to 1e-3
_TOLERANCES = f"Of a part's largest magnitude. Default: {TOLERANCE}, or a quantised model's own noise."


def verify(
    path: ModelPath,
    inputs: ArrayPaths = None,
    shape: ShapeOptions = None,
    tolerance: Annotated[float | None, typer.Option(min=0, metavar="SHARE", help=_TOLERANCES)] = None,
    numpy: Annotated[
        bool, typer.Option("--numpy", help="Compare with the NumPy meaning in any case.")
    ] = False,
    threads: Threads = None,
    precision: PrecisionOption = None,
    as_json: Json = False,
) -> None:
    """That is ONNX Runtime or LiteRT where installed, else NumPy. Exits with 1 if they differ.

    With --precision fast, it then compares that with float32 and names the step that adds most error.

    \b
      lanewise verify model.onnx
      lanewise verify model.tflite input.npy --tolerance 0.05
      lanewise verify model.onnx input.npy --precision fast
    """
    is_fast, fast_tolerance = (
        settings.precision(precision) == "fast",
        FAST_TOLERANCE if tolerance is None else tolerance,
    )
    with load(path, threads, "float32") as model:
        feeds = chosen_feeds(model.interface, inputs, shape)
        names, plans = tuple(info.name for info in model.outputs), first_run(model, feeds)[1]
        job = Job(local_file(path), feeds, names, settings.thread_count(threads), has_state=has_state(model))
        quantised = tolerance is None and outline(job.path.read_bytes()).quantised
        if tolerance is None:
            tolerance = _HALF_TOLERANCE if any(o.dtype == "float16" for o in model.outputs) else TOLERANCE
        samples = [feeds, *nudged_feeds(feeds, NUDGES if quantised else 0)]
        found = [[outputs[name] for name in names] for outputs in map(model.run, samples)]
    with reference(job, note, numpy) as (title, run):
        expected = [run(sample) for sample in samples]
    if quantised and job.format == "onnx" and not any(map(can_be_nudged, feeds.values())):
        expected[1:] = with_nudged_weights(job, NUDGES, numpy)
    checks = {
        info.name: check_output(
            [arrays[i] for arrays in found],
            [arrays[i] for arrays in expected],
            tolerance,
            info.zero_point or 0,
        )
        for i, info in enumerate(model.outputs)
    }
    matches = all(check["match"] for check in checks.values())
    report: dict[str, Any] = {
        "model": path,
        "reference": title,
        "tolerance": tolerance,
        "match": matches,
        "outputs": checks,
    }
    if not matches:
        report["random"] = is_random = read_model(job.path, "warn").definition.program.draws
        report["divergence"] = None if is_random else _divergence(job, samples[:3], plans, tolerance)
    if is_fast:
        report["fast"] = _fast_report(path, job, found[0], fast_tolerance)
    (show_json if as_json else _show)(report)
    if not matches or (is_fast and not report["fast"]["match"]):
        raise typer.Exit(1)


def _fast_report(path: str, job: Job, float32: Arrays, tolerance: float) -> dict[str, Any]:
    with load(path, job.threads, "fast") as model:
        outputs, plans = first_run(model, job.feeds)
    errors = dict(zip(job.outputs, map(rms_error, outputs.values(), float32), strict=True))
    subgraphs = Evaluation(read_model(job.path, "warn"), job.feeds).calls()
    first_steps = accumulate((len(plan.steps) for plan in plans), initial=0)
    layers: list[Divergence] = []
    with progress() as bars, compile_progress(bars):
        for plan, (graph, arrays), first in zip(plans, subgraphs, first_steps, strict=False):
            layers += rounding_errors(graph, arrays, plan, first)
    worst = max(layers, key=lambda layer: layer.difference, default=None)
    return {
        "tolerance": tolerance,
        "match": max(errors.values()) <= tolerance,
        "errors": errors,
        "scaled_layers": len(layers),
        "adds_most": worst and asdict(worst),
    }


def _divergence(
    job: Job, samples: Sequence[Mapping[str, Array]], plans: Sequence[ReadyPlan], tolerance: float
) -> dict[str, Any] | None:
    def agree(found: Arrays, expected: Arrays) -> bool:
        return bool(check_output(found, expected, tolerance)["match"])

    source = read_model(job.path, "warn")
    evaluations = zip(*[Evaluation(source, feeds).calls() for feeds in samples], strict=False)
    first_steps = accumulate((len(plan.steps) for plan in plans), initial=0)
    with progress() as bars, compile_progress(bars):
        for plan, subgraphs, first in zip(plans, evaluations, first_steps, strict=False):
            graph = subgraphs[0][0]
            shapes = [x.shape for x in graph.inputs]  # after a fallback, they can depend on the values
            inputs = [arrays for _, arrays in subgraphs if [array.shape for array in arrays] == shapes]
            if found := first_divergence(graph, inputs, plan, first, agree):
                return asdict(found)
    return None


def _show(report: Any) -> None:
    checks = report["outputs"]
    quantised = any("spreads" in check for check in checks.values())
    rows = []
    for name, check in checks.items():
        spreads = [f"{check['spreads']:.2f}"] if quantised else []
        word = "ok" if check["match"] else "DIFFERS"
        rows.append([name, shape_text(check["shape"]), f"{check['difference']:.1e}", *spreads, word])
    head = [">difference", ">spreads"] if quantised else [">difference"]
    show_table(["output", "shape", *head, ""], rows)
    verdict, style = ("Matches", "green") if report["match"] else ("Does not match", "red")
    limit = f"{report['tolerance']:g} of the largest magnitude in each part of an output"
    if quantised:
        limit = f"{MOST_SPREADS} spreads. A spread is how far it moves itself when it is nudged"
    show(f"{verdict} {report['reference']} within {limit}.", style)
    if found := report.get("divergence"):
        step = "a view" if found["step"] is None else f"step {found['step']} ({found['kernel']})"
        nodes = ", ".join(found["nodes"])
        show(f"First to diverge from NumPy: {step}, at {nodes}, by {found['difference']:.1e}.")
    elif report.get("random"):
        show("The model has random operators, and no two engines draw the same numbers.")
    elif not report["match"]:
        show("No step diverges from the NumPy meaning: the engines read an operator, or round, differently.")
    if "fast" in report:
        _show_fast(report["fast"])


def _show_fast(report: Any) -> None:
    show_table(["output", ">RMS error of fast"], [[name, f"{e:.1e}"] for name, e in report["errors"].items()])
    verdict, style = ("matches", "green") if report["match"] else ("does not match", "red")
    show(f"Fast precision {verdict} float32 within {report['tolerance']:g} of each part's RMS.", style)
    if worst := report["adds_most"]:
        step, nodes = f"step {worst['step']} ({worst['kernel']})", ", ".join(worst["nodes"])
        layers = counted(report["scaled_layers"], "layer")
        show(f"Of {layers} on 16-bit products, {step} adds most: {worst['difference']:.1e}, at {nodes}.")
    else:
        show("No layer gains from 16-bit products here, so all run as in float32.")
