"""From docs/figures/*.json to a page for each CPU, the summaries, the costs of deploying and the chart."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.chart import Bar, chart
from benchmarks.comparisons import COMPARISONS, suite_rows
from benchmarks.ratios import Ratio, mean_ratio
from benchmarks.results import Results
from benchmarks.suite import SUITES
from benchmarks.tables import THREADS, deploying, error_text, if_partial, sections, table

FIGURES = "docs/figures"


def write(root: Path) -> None:
    for path, text in pages(root).items():
        path.write_text(text, encoding="utf-8")


def pages(root: Path) -> dict[Path, str]:
    """What each file that shows figures should hold. `root` is the repository's."""
    by_cpu = {path.stem: Results(path) for path in sorted((root / FIGURES).glob("*.json"), reverse=True)}
    texts = {results.path.with_suffix(".md"): _page(cpu, results) for cpu, results in by_cpu.items()}
    summaries = {
        root / "docs/performance.md": _summaries(by_cpu),
        root / "docs/deploying.md": _deploying(by_cpu),
        root / "README.md": _headline(by_cpu),
    }
    texts |= {path: _with_block(path.read_text(encoding="utf-8"), block) for path, block in summaries.items()}
    means = {
        f"{cpu}, {title}": series
        for cpu, results in by_cpu.items()
        for threads, title in THREADS.items()
        if (series := _means(results, threads))
    }
    return texts | ({root / "docs/performance.svg": chart(means)} if means else {})


def _with_block(text: str, block: str) -> str:
    before, _, after = re.split(r"<!-- /?figures -->", text)
    return f"{before}<!-- figures -->\n{block}\n<!-- /figures -->{after}"


def _page(cpu: str, results: Results) -> str:
    parts = [
        f"# Figures for `{cpu}`",
        "; ".join(f"{name} {value}" for name, value in results.get("machine").items()) + ".",
        f"`python -m benchmarks report` writes this page from [{cpu}.json]({cpu}.json). The\n"
        "[method](../performance.md#method) says how to read a cell, and each heading links to its own.",
    ]
    for title, tables in sections(results).items():
        parts += [f"## [{title}](../performance.md#{title.lower().replace(' ', '-')})", tables]
    return "\n\n".join(parts) + "\n"


def _headline(by_cpu: Mapping[str, Results]) -> str:
    """Each suite on one thread, from the CPU on which the most models, and then the most peers, raced."""
    lines = []
    for comparison in COMPARISONS:
        peers = {cpu: comparison.peer_counts(results, "1") for cpu, results in by_cpu.items()}
        cpu = max(peers, key=lambda cpu: (len(peers[cpu]), max(peers[cpu], default=0)))
        if comparison.rival or not peers[cpu]:
            continue
        ratios = [*comparison.speed_ups(by_cpu[cpu], "1").values()]
        models = len(SUITES[comparison.suite])
        lines.append(
            [
                f"{comparison.suite}, {models} models{if_partial(len(ratios), models)}",
                comparison.arithmetic,
                f"[{cpu}]({FIGURES}/{cpu}.md)",
                _span(peers[cpu]),
                f"**{mean_ratio(ratios).value:.2f}x**",
                f"{min(ratio.value for ratio in ratios):.2f}x",
            ]
        )
    return table(["suite", "arithmetic", "CPU", "peers a model", "geometric mean", "lowest"], lines)


def _summaries(by_cpu: Mapping[str, Results]) -> str:
    parts = [f"On `{cpu}`:\n\n{text}" for cpu, results in by_cpu.items() if (text := _summary(results))]
    links = ", ".join(f"[{cpu}](figures/{cpu}.md)" for cpu in by_cpu)
    return "\n\n".join([*parts, f"All the tables, with the hardware and the versions: {links}."])


def _deploying(by_cpu: Mapping[str, Results]) -> str:
    texts = {cpu: deploying(results) for cpu, results in by_cpu.items()}
    return "\n\n".join(f"On [{cpu}](figures/{cpu}.md):\n\n{text}" for cpu, text in texts.items() if text)


def _summary(results: Results) -> str:
    lines = []
    for comparison in COMPARISONS:
        models, cells, errors, peers = len(SUITES[comparison.suite]), [], [], []
        for threads in THREADS:
            ratios = comparison.speed_ups(results, threads)
            rows = suite_rows(results, comparison.suite, threads)
            cells.append(_mean_and_lowest([*ratios.values()], models))
            errors += [(rows[model][comparison.ours]["error"], model) for model in ratios]
            peers += comparison.peer_counts(results, threads)
        if errors:
            error, model = max(errors)
            suite = f"{comparison.suite}, {models} models"
            lines.append([suite, comparison.title, *cells, _span(peers), f"{error_text(error)}, {model}"])
    return table(["suite", "speed-up", *THREADS.values(), "peers a model", "our worst error"], lines)


def _span(counts: Sequence[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def _mean_and_lowest(ratios: Sequence[Ratio], models: int) -> str:
    if not ratios:
        return ""
    text = f"**{mean_ratio(ratios)}**, lowest {min(ratio.value for ratio in ratios):.2f}x"
    return text + if_partial(len(ratios), models)


def _means(results: Results, threads: str) -> dict[str, Bar]:
    return {
        f"{comparison.suite} suite, {comparison.arithmetic}": Bar(
            mean_ratio([*ratios.values()]).value, if_partial(len(ratios), len(SUITES[comparison.suite]))
        )
        for comparison in COMPARISONS
        if comparison.rival is None and (ratios := comparison.speed_ups(results, threads))
    }
