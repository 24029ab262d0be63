"""Speed-ups from the results of races: who counts as a rival, and how certain the ratio is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.entrants import APPROXIMATE, FLOAT32_PEERS, PEERS
from benchmarks.results import Row
from benchmarks.suite import NEW_INPUTS, SUITES
from lanewise.tools.comparing.engines import REFERENCES

_GARBAGE = 0.9  # a relative error close to that of an answer of zeros
_RESAMPLES = 1000


@dataclass(frozen=True)
class Ratio:
    value: float
    margin: float  # half the width of its 90% interval, as a share of the value

    def __str__(self) -> str:
        return f"{self.value:.2f}x ±{self.margin:.1%}"


def ratio_of_times(slow: dict[str, Any], quick: dict[str, Any]) -> Ratio:
    """The margin comes from drawing the rounds again at random, the same ones for both entrants."""
    rounds = np.array([slow["rounds"], quick["rounds"]])
    drawn = np.random.default_rng(0).integers(rounds.shape[1], size=(_RESAMPLES, rounds.shape[1]))
    times = rounds[:, drawn]
    slow_times, quick_times = times.mean(axis=2) if "mean" in quick else np.percentile(times, 10, axis=2)
    low, high = np.percentile(np.log(slow_times / quick_times), [5, 95])
    return Ratio(slow["ms"] / quick["ms"], float(high - low) / 2)


def mean_ratio(ratios: Sequence[Ratio]) -> Ratio:
    """The geometric mean. Each model has a race of its own, so their margins add as independent errors."""
    value = np.exp(np.mean([np.log(ratio.value) for ratio in ratios]))
    margin = np.linalg.norm([ratio.margin for ratio in ratios]) / len(ratios)
    return Ratio(float(value), float(margin))


def verdict(name: str, result: dict[str, Any]) -> str:
    """One of fails, garbage, wrong and ok."""
    if "failure" in result:
        return "fails"
    if result["right"]:
        return "ok"
    if result["error"] >= _GARBAGE:
        return "garbage"
    return "ok" if name in APPROXIMATE else "wrong"


def peers_for(model: str) -> list[str]:
    """A float model's speed-up is against float32. A quantised one's is against any precision."""
    if model in SUITES["frames"]:
        return [*REFERENCES.values(), "openvino"]
    if model in NEW_INPUTS:
        return list(REFERENCES.values())
    return PEERS if model in SUITES["quantised"] else FLOAT32_PEERS


def ranked(row: Row, names: Sequence[str]) -> list[str]:
    """The rivals among `names`, fastest first. A wrong answer is still a rival, unless it is garbage."""
    rivals = [name for name in names if name in row and verdict(name, row[name]) in ("ok", "wrong")]
    return sorted(rivals, key=lambda name: row[name]["ms"])


def rivals_of(row: Row, ours: str, names: Sequence[str]) -> list[str]:
    """Fastest first. A machine's speed drifts, so only entrants of one race are compared."""
    return [name for name in ranked(row, names) if ours in row and row[name]["race"] == row[ours]["race"]]


def speed_up(row: Row, ours: str, names: Sequence[str]) -> Ratio | None:
    """The time of the best of `names` over ours. A wrong answer of ours has no speed-up."""
    rivals = rivals_of(row, ours, names)
    if not rivals or verdict(ours, row[ours]) != "ok":
        return None
    return ratio_of_times(row[rivals[0]], row[ours])
