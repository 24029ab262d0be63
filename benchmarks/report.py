"""Results into the marked blocks of docs/performance.md, and the chart beside it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from benchmarks.chart import Bar, chart
from benchmarks.compiling import NARROW, WIDE
from benchmarks.entrants import ENTRANTS
from benchmarks.ratios import (
    Ratio,
    mean_ratio,
    peers_for,
    ratio_of_times,
    rivals_of,
    speed_up,
    verdict,
)
from benchmarks.results import Results, Row
from benchmarks.suite import SUITES

THREADS = {"1": "1 thread", "2": "2 threads"}
_NOT_MEASURED = "Not measured."


@dataclass(frozen=True)
class Comparison:
    """A line of the summary, and a column of its suite's tables."""

    suite: str
    arithmetic: str
    ours: str = "lanewise"
    rival: str | None = None  # None for the best peer on each model

    @property
    def title(self) -> str:
        return f"{self.arithmetic} over {ENTRANTS[self.rival].title if self.rival else 'the best peer'}"

    def rivals(self, model: str) -> list[str]:
        return [self.rival] if self.rival else peers_for(model)

    def speed_ups(self, results: Results, threads: str) -> dict[str, Ratio]:
        rows = _rows(results, self.suite, threads)
        ratios = {model: speed_up(row, self.ours, self.rivals(model)) for model, row in rows.items()}
        return {model: ratio for model, ratio in ratios.items() if ratio}


COMPARISONS = (
    Comparison("classic", "float32"),
    Comparison("recent", "float32"),
    Comparison("dense", "fast", "fast"),
    Comparison("dense", "fast", "fast", "openvino-default"),
    Comparison("quantised", "int8"),
    Comparison("whole", "as stored"),
    Comparison("sequences", "as stored"),
)


def write(by_cpu: Mapping[str, Results], page: Path) -> None:
    """A block lies between `<!-- NAME -->` and `<!-- /NAME -->`. One that the page lacks is added."""
    text = page.read_text(encoding="utf-8") if page.exists() else ""
    for name, block in _blocks_of_all(by_cpu).items():
        marked = f"<!-- {name} -->\n{block}\n<!-- /{name} -->"
        old = re.search(rf"<!-- {name} -->.*?<!-- /{name} -->", text, re.DOTALL)
        text = text.replace(old[0], marked) if old else f"{text}\n{marked}\n"
    page.write_text(text, encoding="utf-8")
    means = {
        f"{cpu}, {title}": series
        for cpu, results in by_cpu.items()
        for threads, title in THREADS.items()
        if (series := _means(results, threads))
    }
    if means:
        page.with_suffix(".svg").write_text(chart(means), encoding="utf-8")


def _means(results: Results, threads: str) -> dict[str, Bar]:
    return {
        f"{comparison.suite} suite, {comparison.arithmetic}": Bar(
            mean_ratio([*ratios.values()]).value, _if_partial(len(ratios), len(SUITES[comparison.suite]))
        )
        for comparison in COMPARISONS
        if comparison.rival is None and (ratios := comparison.speed_ups(results, threads))
    }


def _blocks_of_all(by_cpu: Mapping[str, Results]) -> dict[str, str]:
    """Each block holds the tables of every CPU that has figures for it."""
    parts: dict[str, list[str]] = {}
    for cpu, results in by_cpu.items():
        for name, block in _blocks(results).items():
            parts.setdefault(name, []).extend([f"On `{cpu}`:", block] if block else [])
    return {name: "\n\n".join(texts) or _NOT_MEASURED for name, texts in parts.items()}


def _blocks(results: Results) -> dict[str, str]:
    machine = results.get("machine")
    return {
        "summary": _summary(results),
        "machine": "; ".join(f"{name} {value}" for name, value in machine.items()) + ".",
        **{suite: _latency(results, suite) for suite in SUITES},
        "two-threads": _two_threads(results),
        "few-channels": _few_channels(results),
        "load": _load(results),
        "compiling": _compiling(results),
        "memory": _memory(results),
        "large-models": _large_models(results),
        "changing": _changing(results),
        "scaling": _scaling(results),
        "ocr": _ocr(results),
    }


def cell(name: str, result: dict) -> str:
    """Milliseconds, the error, and what is amiss."""
    word = verdict(name, result)
    if word == "fails":
        return word
    text = f"{result['ms']:.3g} / {_error(result['error'])}"
    return text if word == "ok" else f"{text} {word}"


def _error(error: float) -> str:
    return f"{error:.0e}".replace("e-0", "e-").replace("e+00", "")


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    rule = ["---", *["---:"] * (len(head) - 1)]
    return "\n".join("| " + " | ".join(row) + " |" for row in [head, rule, *rows])


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def _mean(ratios: Iterable[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    return f"**{geometric_mean(known):.2f}x**" if known else ""


def _rows(results: Results, suite: str, threads: str) -> dict[str, Row]:
    measured = results.get("latency")
    return {model: measured[model][threads] for model in SUITES[suite] if threads in measured.get(model, {})}


def _summary(results: Results) -> str:
    lines = []
    for comparison in COMPARISONS:
        cells, errors, peers = [], [], []
        for threads in THREADS:
            ratios, rows = comparison.speed_ups(results, threads), _rows(results, comparison.suite, threads)
            cells.append(_mean_and_lowest([*ratios.values()], len(SUITES[comparison.suite])))
            errors += [rows[model][comparison.ours]["error"] for model in ratios]
            peers += [
                len(rivals_of(rows[model], comparison.ours, comparison.rivals(model))) for model in ratios
            ]
        if errors:
            counts = " to ".join(map(str, sorted({min(peers), max(peers)})))
            suite = f"{comparison.suite}, {len(SUITES[comparison.suite])} models"
            lines.append([suite, comparison.title, *cells, counts, _error(max(errors))])
    return _table(["suite", "speed-up", *THREADS.values(), "peers a model", "our worst error"], lines)


def _mean_and_lowest(ratios: Sequence[Ratio], models: int) -> str:
    if not ratios:
        return ""
    text = f"**{mean_ratio(ratios)}**, lowest {min(ratio.value for ratio in ratios):.2f}x"
    return text + _if_partial(len(ratios), models)


def _if_partial(raced: int, models: int) -> str:
    return "" if raced == models else f", on only {raced}"


def _latency(results: Results, suite: str) -> str:
    comparisons = [comparison for comparison in COMPARISONS if comparison.suite == suite]
    shown = {"lanewise", *peers_for(SUITES[suite][0])}
    for comparison in comparisons:
        shown |= {comparison.ours, comparison.rival}
    tables = []
    for threads, title in THREADS.items():
        rows = _rows(results, suite, threads)
        if not rows:
            continue
        names = [name for name in ENTRANTS if name in shown]
        columns = [comparison.speed_ups(results, threads) for comparison in comparisons]
        lines = []
        for model, row in rows.items():
            cells = [_marked_cell(model, row, name, comparisons[0].ours) for name in names]
            lines.append([model, *cells, *[str(ratios.get(model, "")) for ratios in columns]])
        means = [f"**{mean_ratio([*ratios.values()])}**" if ratios else "" for ratios in columns]
        lines.append(["geometric mean", *[""] * len(names), *means])
        head = [f"ms / error, {title}", *[ENTRANTS[name].title for name in names]]
        tables.append(_table(head + [comparison.title for comparison in comparisons], lines))
    return "\n\n".join(tables)


def _marked_cell(model: str, row: Row, name: str, ours: str) -> str:
    """The best peer is bold. A time from another race than ours is in brackets."""
    if name not in row:
        return ""
    text = cell(name, row[name])
    if text != "fails" and ours in row and row[name]["race"] != row[ours]["race"]:
        return f"({text})"
    return f"**{text}**" if name in rivals_of(row, ours, peers_for(model))[:1] else text


def _two_threads(results: Results) -> str:
    races = results.get("two-threads")
    rows = [[model, str(ratio_of_times(row["1"], row["2"]))] for model, row in races.items()]
    return _table(["model", "two threads over one"], rows)


def _few_channels(results: Results) -> str:
    rows = []
    for name, by_threads in results.get("few-channels").items():
        for threads, engines in by_threads.items():
            ours, theirs = engines["lanewise"], engines["onnxruntime"]
            times = [f"{engine['seconds'] * 1e3:.3g}" for engine in (ours, theirs)]
            peaks = [f"{engine['peak'] / 1e6:.1f}" for engine in (ours, theirs)]
            rows.append([name, threads, *times, _times(theirs["seconds"] / ours["seconds"]), *peaks])
    return _table(["layer", "threads", "ms", "ONNX Runtime", "speed-up", "peak MB", "ONNX Runtime"], rows)


def _load(results: Results) -> str:
    rows, ratios = [], []
    for name, costs in results.get("startup").items():
        ms = {label: cost["seconds"] * 1e3 for label, cost in costs.items()}
        whole = {label: cost["seconds"] + cost["imports"] for label, cost in costs.items()}
        cold = ms["empty"] / ms["openvino"] if "openvino" in ms else None
        ratios.append([cold, ms["warm"] / ms["reference"], whole["warm"] / whole["reference"]])
        times = [
            f"{ms[label]:.0f}" if label in ms else "fails"
            for label in ("empty", "openvino", "warm", "reference")
        ]
        rows.append([name, *times, *map(_times, ratios[-1])])
    if rows:
        rows.append(["geometric mean", *[""] * 4, *[_mean(row[i] for row in ratios) for i in range(3)]])
    head = ["ms, imports aside", "empty cache", "OpenVINO", "warm cache", "ONNX Runtime or LiteRT"]
    return _table([*head, "empty, ratio", "warm, ratio", "warm, ratio with imports"], rows)


def _compiling(results: Results) -> str:
    rows = []
    for kind, models in results.get("compiling").items():
        ratios = {name: seconds[WIDE] / seconds[NARROW] for name, seconds in models.items()}
        ms = [geometric_mean([times[name] for times in models.values()]) * 1e3 for name in (NARROW, WIDE)]
        highest = max(ratios, key=ratios.get)
        cells = [*[f"{time:.0f}" for time in ms], _mean(ratios.values())]
        rows.append([f"{kind}, {len(models)} models", *cells, f"{_times(ratios[highest])}, {highest}"])
    return _table(["ms, geometric mean", NARROW, WIDE, "ratio", "highest"], rows)


def _large_models(results: Results) -> str:
    rows = [
        [name, f"{r['packed'] / 1e6:.0f}", f"{r['peak'] / 1e6:.0f}", _times(r["peak"] / r["packed"])]
        for name, r in results.get("large-models").items()
    ]
    return _table(["MB", "packed weights", "peak", "ratio"], rows)


def _memory(results: Results) -> str:
    rows = []
    for name, costs in results.get("startup").items():
        columns = [costs[label] for label in ("empty", "warm", "reference")]
        rows.append([name, *[f"{c['resident'] / 1e6:.1f} ({c['peak'] / 1e6:.1f})" for c in columns]])
    if peaks := results.get("rapidocr"):
        cells = [f"({peaks[label]['peak'] / 1e6:.0f})" for label in ("empty", "warm", "reference")]
        rows.append(["RapidOCR on a page, imports counted", *cells])
    return _table(["MB added (at the peak)", "empty cache", "warm cache", "ONNX Runtime or LiteRT"], rows)


def _ocr(results: Results) -> str:
    rows = []
    for label, title in {"lanewise": "lanewise", "reference": "ONNX Runtime"}.items():
        page, run = results.get("pages").get(label), results.get("ocr").get(label)
        cells = [f"{page * 1e3:.0f}" if page else "", "", "", ""]
        if run:
            cells[1:] = [f"{run['shapes']:.1f}", f"{run['halfway'] / 1e6:.0f}", f"{run['end'] / 1e6:.0f}"]
        if any(cells):
            rows.append([title, *cells])
    return _table(["2 threads", "a new page, ms", "200 shapes, s", "MB after 100", "MB after 200"], rows)


def _changing(results: Results) -> str:
    rows = [
        [
            f"{name}, {THREADS[threads]}",
            f"{times['lanewise'] * 1e3:.1f}",
            _times(times["reference"] / times["lanewise"]),
            f"{times['filling'] * 1e3:.2f}",
            _times(times["repeated"] / times["fixed"]),
        ]
        for name, by_threads in results.get("changing").items()
        for threads, times in by_threads.items()
    ]
    head = [
        "model",
        "ms",
        "speed-up over ONNX Runtime",
        "a new shape adds, ms",
        "time at one shape, over fixed",
    ]
    return _table(head, rows)


def _scaling(results: Results) -> str:
    rows = [
        [
            f"{name}, {THREADS[threads]}",
            f"{times['base'] * 1e3:.2f}",
            _times(times["batch"] / 8 / times["base"]),
            _times(times["pixels"] / times["base"]),
        ]
        for name, by_threads in results.get("scaling").items()
        for threads, times in by_threads.items()
    ]
    head = ["model", "ms", "batch 8, per image", "ten times the pixels"]
    return _table(head, rows)
