"""How fast one model runs in this process, for `demo` and `bench`."""

from collections.abc import Mapping, Sequence
from typing import Any

from lanewise import Model
from lanewise.graph.node import Array
from lanewise.runtime.watching import ReadyPlan
from lanewise.tools.comparing.race import BURST, typical
from lanewise.tools.comparing.worker import time_calls
from lanewise.tools.text import counted


def measure(
    model: Model, feeds: Mapping[str, Array], plans: Sequence[ReadyPlan], rounds: int
) -> dict[str, Any]:
    times = time_calls(lambda: list(model.run(feeds).values()), rounds * BURST)
    multiply_adds = sum(plan.images * step.multiply_adds for plan in plans for step in plan.steps)
    loaded = model._loaded()
    return {
        "target": loaded.target.name,
        "precision": loaded.target.precision,
        "threads": loaded.threads,
        "seconds": typical(times),
        "median_seconds": sorted(times)[len(times) // 2],
        "calls": len(times),
        "gflops": 2 * multiply_adds / typical(times) / 1e9,
    }


def speed_rows(speed: Mapping[str, Any]) -> list[tuple[str, str]]:
    spread = f"of {counted(speed['calls'], 'call')}; median {speed['median_seconds'] * 1e3:.2f}"
    precision = ", fast precision" if speed["precision"] == "fast" else ""
    return [
        ("target", f"{speed['target']}, {counted(speed['threads'], 'thread')}{precision}"),
        ("latency", f"{speed['seconds'] * 1e3:.2f} ms (tenth percentile {spread})"),
        ("speed", f"{speed['gflops']:.1f} GFLOP/s"),
    ]
