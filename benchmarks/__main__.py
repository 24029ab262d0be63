"""The benchmarks' command line."""

import os
import platform
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import llvmlite
import typer
from cpuinfo import get_cpu_info
from llvmlite.binding import get_host_cpu_name

from benchmarks import latency, ocr, report, scaling, startup
from benchmarks.results import Results, ranked_peers, speed_up
from benchmarks.suite import CASES, Case, Suite
from lanewise.tools.comparing.engines import ENGINES

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("race", "two-threads", "startup", "rapidocr", "ocr", "scaling", "report")


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(PARTS)}. Default: all.")] = None,
    model: Annotated[list[str] | None, typer.Option("--model", "-m", help="Only these models.")] = None,
    engine: Annotated[list[str] | None, typer.Option("--engine", "-e", help="Race only these.")] = None,
    best: Annotated[int | None, typer.Option(help="Race only this many peers: the fastest so far.")] = None,
    threads: Annotated[list[int] | None, typer.Option(min=1, max=2, help="Default: 1 and 2.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Bursts for each engine.")] = 20,
    repeats: Annotated[int, typer.Option(min=1, help="Fresh processes for each load time.")] = 3,
    shared: Annotated[Path, typer.Option(help="Holds models/, images/, tools/.")] = ROOT.parent / "shared",
    folder: Annotated[Path, typer.Option(help="Keeps conversions and results.")] = ROOT / "benchmarks/work",
    page: Annotated[Path, typer.Option(help="The page to rewrite.")] = ROOT / "docs/performance.md",
) -> None:
    """Measure lanewise against other engines, merge the results with earlier ones, and rewrite the docs."""
    parts = _chosen(parts, PARTS)
    models = _chosen(model, [*(case.name for case in CASES), *scaling.MODELS])
    engines, counts = _chosen(engine, list(ENGINES)), threads or [1, 2]
    suite, results = Suite(shared, folder), Results(folder / "results.json")
    if parts != ["report"] and (not results.get("machine") or "report" in parts):
        results.merge(_machine(), "machine")
    for case in (case for case in CASES if case.name in models):
        for count in counts if "race" in parts else ():
            _race(suite, results, case, engines, best, count, rounds)
        if "two-threads" in parts and case.section == "suite":
            _keep(results, latency.by_threads(suite, case, rounds), "two-threads", case.name)
        if "startup" in parts and case.section == "suite":
            _keep(results, startup.measure(suite.job(case, counts[0]), repeats), "startup", case.name)
    for name in (name for name in scaling.MODELS if name in models and "scaling" in parts):
        for count in counts:
            _keep(
                results, scaling.measure(suite.path(Case(name)), count, rounds), "scaling", name, str(count)
            )
    if "rapidocr" in parts:
        _keep(results, startup.rapidocr(shared / "images/page.png"), "rapidocr")
    if "ocr" in parts:
        _keep(results, ocr.measure(shared), "ocr")
    if "report" in parts:
        report.write(results, page)


def _chosen(names: list[str] | None, known: list[str] | tuple[str, ...]) -> list[str]:
    if unknown := set(names or ()) - set(known):
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(known)}")
    return names or list(known)


def _machine() -> dict[str, str]:
    cpu = (
        f"{get_cpu_info()['brand_raw']} ({get_host_cpu_name()}), {os.cpu_count()} cores, {platform.system()}"
    )
    versions = {engine.title: engine.version() or "absent" for engine in ENGINES.values()}
    return {"CPU:": cpu, "Python": platform.python_version(), "llvmlite": llvmlite.__version__} | versions


def _keep(results: Results, values: dict, *keys: str) -> None:
    results.merge(values, *keys)
    print(*keys, values)


def _race(
    suite: Suite,
    results: Results,
    case: Case,
    engines: list[str],
    best: int | None,
    threads: int,
    rounds: int,
) -> None:
    keys = ("latency", case.name, str(threads))
    if best is not None and (known := ranked_peers(case, results.get(*keys))):
        engines = ["lanewise", *known[:best]]
    when = datetime.now(UTC).isoformat()
    measured = latency.measure(suite, case, engines, threads, rounds)
    row = {engine: asdict(result) | {"race": when} for engine, result in measured.items()}
    results.merge(row, *keys)
    cells = [f"{name} {r.failure or f'{r.seconds * 1e3:.2f}'}" for name, r in measured.items()]
    ratio = speed_up(case, row)
    print(
        f"{case.name} x{threads}:",
        ", ".join(cells),
        f"-> {ratio:.2f}x" if ratio else "-> no match to compare",
    )


if __name__ == "__main__":
    typer.run(main)
