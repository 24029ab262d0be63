"""Who is compared with whom on each suite."""

from dataclasses import dataclass

from benchmarks.entrants import ENTRANTS
from benchmarks.ratios import Ratio, peers_for, rivals_of, speed_up
from benchmarks.results import Results, Row
from benchmarks.suite import SUITES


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
        return self.speed_ups_in(suite_rows(results, self.suite, threads))

    def speed_ups_in(self, rows: dict[str, Row]) -> dict[str, Ratio]:
        ratios = {model: speed_up(row, self.ours, self.rivals(model)) for model, row in rows.items()}
        return {model: ratio for model, ratio in ratios.items() if ratio}

    def peer_counts(self, results: Results, threads: str) -> list[int]:
        """How many rivals raced on each model that has a speed-up."""
        rows, raced = suite_rows(results, self.suite, threads), self.speed_ups(results, threads)
        return [len(rivals_of(rows[model], self.ours, self.rivals(model))) for model in raced]


COMPARISONS = (
    Comparison("classic", "float32"),
    Comparison("recent", "float32"),
    Comparison("dense", "fast", "fast"),
    Comparison("dense", "fast", "fast", "openvino-default"),
    Comparison("quantised", "int8"),
    Comparison("whole", "as stored"),
    Comparison("sequences", "as stored"),
    Comparison("text", "as stored"),
    Comparison("tools", "as stored"),
    Comparison("programs", "as stored"),
    Comparison("frames", "as stored"),
    Comparison("web", "as stored"),
)


def suite_rows(results: Results, suite: str, threads: str) -> dict[str, Row]:
    if suite == "web":
        return web_rows(results, "race", "default") if threads == "1" else {}
    measured = results.get("latency")
    return {model: measured[model][threads] for model in SUITES[suite] if threads in measured.get(model, {})}


def web_rows(results: Results, *keys: str) -> dict[str, dict]:
    measured = results.get("web", *keys)
    return {model: measured[model] for model in SUITES["web"] if model in measured}
