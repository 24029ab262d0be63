"""Results into the marked blocks of docs/performance.md, and the chart beside it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.chart import chart
from benchmarks.results import Results, Row, is_right, ranked_peers, speed_up
from benchmarks.suite import CASES, Case, Section
from lanewise.tools.comparing.engines import ENGINES

THREADS = {"1": "1 thread", "2": "2 threads"}


def write(results: Results, page: Path) -> None:
    """A block lies between `<!-- NAME -->` and `<!-- /NAME -->`. One that the page lacks is added."""
    text = page.read_text(encoding="utf-8") if page.exists() else ""
    for name, block in blocks(results).items():
        marked = f"<!-- {name} -->\n{block}\n<!-- /{name} -->"
        old = re.search(rf"<!-- {name} -->.*?<!-- /{name} -->", text, re.DOTALL)
        text = text.replace(old[0], marked) if old else f"{text}\n{marked}\n"
    page.write_text(text, encoding="utf-8")
    series = {title: _speed_ups(results, "suite", threads) for threads, title in THREADS.items()}
    means = {
        title: each | {"geometric mean": geometric_mean(each.values())}
        for title, each in series.items()
        if each
    }
    if means:
        page.with_suffix(".svg").write_text(chart(means), encoding="utf-8")


def blocks(results: Results) -> dict[str, str]:
    machine = results.get("machine")
    return {
        "machine": "; ".join(f"{name} {value}" for name, value in machine.items()) + ".",
        "suite": _latency(results, "suite"),
        "held-out": _latency(results, "held-out"),
        "quantised": _latency(results, "quantised"),
        "two-threads": _two_threads(results),
        "load": _load(results),
        "memory": _memory(results),
        "scaling": _scaling(results),
        "ocr": _ocr(results),
    }


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(head) - 1)]
    return "\n".join("| " + " | ".join(row) + " |" for row in [head, rule, *rows])


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def _mean(ratios: Iterable[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    return f"**{geometric_mean(known):.2f}x**" if known else ""


def _rows(results: Results, section: Section, threads: str) -> dict[Case, Row]:
    rows = {case: results.get("latency", case.name, threads) for case in CASES if case.section == section}
    return {case: row for case, row in rows.items() if row}


def _speed_ups(results: Results, section: Section, threads: str) -> dict[str, float]:
    ratios = {case.name: speed_up(case, row) for case, row in _rows(results, section, threads).items()}
    return {name: ratio for name, ratio in ratios.items() if ratio}


def _latency(results: Results, section: Section) -> str:
    tables = []
    for threads, title in THREADS.items():
        rows = _rows(results, section, threads)
        lines = [
            [case.name, *[_cell(case, row, engine) for engine in ENGINES], _times(speed_up(case, row))]
            for case, row in rows.items()
        ]
        mean = _mean(_speed_ups(results, section, threads).values())
        lines.append(["geometric mean", *[""] * len(ENGINES), mean])
        tables.append(_table([f"ms, {title}", *[e.title for e in ENGINES.values()], "speed-up"], lines))
    return "\n\n".join(tables)


def _cell(case: Case, row: Row, engine: str) -> str:
    """The best peer is bold. A time from another race than lanewise's is in brackets."""
    result = row.get(engine)
    if result is None:
        return ""
    if not is_right(case, result):
        return "fails" if result["failure"] else "wrong"
    milliseconds = f"{result['seconds'] * 1e3:.2f}"
    if result["race"] != row.get("lanewise", result)["race"]:
        return f"({milliseconds})"
    rivals = [peer for peer in ranked_peers(case, row) if row[peer]["race"] == result["race"]]
    return f"**{milliseconds}**" if rivals[:1] == [engine] else milliseconds


def _two_threads(results: Results) -> str:
    rows = [
        [name, f"{times['1'] * 1e3:.2f}", f"{times['2'] * 1e3:.2f}", _times(times["1"] / times["2"])]
        for name, times in results.get("two-threads").items()
    ]
    return _table(["ms", *THREADS.values(), "gain"], rows)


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
    rows.append(["geometric mean", *[""] * 4, *[_mean(row[i] for row in ratios) for i in range(3)]])
    head = ["ms, imports aside", "empty cache", "OpenVINO", "warm cache", "ONNX Runtime or LiteRT"]
    return _table([*head, "empty, ratio", "warm, ratio", "warm, ratio with imports"], rows)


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
    titles = {"lanewise": "lanewise", "reference": "ONNX Runtime"}
    rows = [
        [
            titles[label],
            f"{r['page'] * 1e3:.0f}",
            f"{r['shapes']:.1f}",
            *[f"{r[k] / 1e6:.0f}" for k in ("halfway", "end")],
        ]
        for label, r in results.get("ocr").items()
    ]
    return _table(["2 threads", "a page, ms", "200 shapes, s", "MB after 100", "MB after 200"], rows)


def _scaling(results: Results) -> str:
    rows = [
        [
            f"{name}, {THREADS[threads]}",
            f"{times['base'] * 1e3:.2f}",
            _times(times["batch"] / 8 / times["base"]),
            _times(times["pixels"] / times["base"]),
            f"{times['planning'] * 1e3:.1f}",
        ]
        for name, by_threads in results.get("scaling").items()
        for threads, times in by_threads.items()
    ]
    head = ["model", "ms at 320x320", "batch 8, per image", "640x1600", "slowest plan for a new size, ms"]
    return _table(head, rows)
