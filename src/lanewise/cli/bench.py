"""`lanewise bench`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from lanewise import settings
from lanewise.cli.loading import first_run, has_state, is_compiled_path, load_runnable, local_file
from lanewise.cli.options import (
    ArrayPaths,
    Json,
    PrecisionOption,
    RunnablePath,
    ShapeOptions,
    Threads,
    chosen_feeds,
)
from lanewise.cli.terminal import note, progress, show, show_json, show_table
from lanewise.cli.timing import measure, speed_rows
from lanewise.tools.comparing.conversion import converted
from lanewise.tools.comparing.engines import ENGINES, Job
from lanewise.tools.comparing.match import TOLERANCE, worst_difference
from lanewise.tools.comparing.race import Entrant, RaceResult, race
from lanewise.tools.comparing.references import reference
from lanewise.tools.comparing.worker import EngineError
from lanewise.tools.text import counted


def bench(
    path: RunnablePath,
    inputs: ArrayPaths = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Race the other engines that are installed.")
    ] = False,
    shape: ShapeOptions = None,
    threads: Threads = None,
    precision: PrecisionOption = None,
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="Bursts of 60 ms for each engine.")] = 20,
    as_json: Json = False,
) -> None:
    """A call is timed from NumPy in to NumPy out.

    \b
      lanewise bench model.onnx --threads 1
      lanewise bench detector.onnx --shape 1x3x640x640 --compare
    """
    if compare and is_compiled_path(path):
        raise typer.BadParameter("other engines cannot run a compiled file; give --compare the model itself")
    with load_runnable(path, threads, precision) as model:
        feeds = chosen_feeds(model.interface, inputs, shape)
        names, plans = tuple(info.name for info in model.outputs), first_run(model, feeds)[1]
        stateful = has_state(model)
        report = {} if compare else measure(model, feeds, plans, rounds)
    if compare:
        threads = settings.thread_count(threads)
        job = Job(local_file(path), feeds, names, threads, precision=precision, has_state=stateful)
        report = _compare(job, rounds)
    if as_json:
        show_json({"model": path} | report)
    elif compare:
        _show_race(report)
    else:
        show_table(["", ""], speed_rows(report))


def _compare(job: Job, rounds: int) -> dict[str, Any]:
    able = [name for name, engine in ENGINES.items() if job.format in engine.formats]
    entrants, results = {}, {}
    # No thread redraws the bar: it would take a core from the engines.
    with TemporaryDirectory() as folder, progress(refresh=False) as bars:
        bar = bars.add_task("racing", total=rounds)
        with reference(job, note) as (title, run):
            expected = run(job.feeds)
        for name in filter(lambda name: ENGINES[name].version(), able):
            try:
                entrants[name] = Entrant(ENGINES[name], converted(name, job, Path(folder)))
            except EngineError as error:
                results[name] = RaceResult(failure=str(error))
        results = race(entrants, rounds, lambda: bars.update(bar, advance=1, refresh=True)) | results
    engines = {
        name: {
            "version": ENGINES[name].version(),
            "seconds": result.seconds,
            "difference": None if result.failure else worst_difference(result.answers[0], expected),
            "failure": result.failure,
        }
        for name, result in results.items()
    }
    return {
        "threads": job.threads,
        "reference": title,
        "engines": engines,
        "not_installed": [ENGINES[name].distribution for name in able if name not in results],
    }


def _show_race(report: dict[str, Any]) -> None:
    engines, rows = report["engines"], []
    ours = engines["lanewise"]["seconds"]
    for name, result in sorted(engines.items(), key=lambda item: item[1]["seconds"] or float("inf")):
        title, seconds = f"{ENGINES[name].title} {result['version']}", result["seconds"]
        if seconds is None:
            rows.append([title, "", "", f"failed: {result['failure'][:160]}"])
        else:
            difference = result["difference"]
            verdict = "match" if difference <= TOLERANCE else f"differ by {difference:.1e}"
            milliseconds = f"{seconds * 1e3:.{2 if seconds >= 1e-4 else 4}f}"
            rows.append([title, milliseconds, f"{seconds / ours:.2f}x" if ours else "", verdict])
    show_table(["engine", ">ms", ">time", "outputs"], rows)
    show(f"{counted(report['threads'], 'thread')}; tenth percentile; outputs against {report['reference']}.")
    if report["not_installed"]:
        show(f"Not installed: {', '.join(report['not_installed'])}.")
