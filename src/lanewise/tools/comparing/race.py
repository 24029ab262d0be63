"""The race: time every engine in short bursts, in turn, so that all of them meet the same noise."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from lanewise.tools.comparing.engines import Arrays, Job
from lanewise.tools.comparing.match import worst_difference
from lanewise.tools.comparing.worker import EngineError, EngineProcess

BURST = 0.06  # seconds
SETTLE = 0.04  # seconds for the workers of a threaded burst to stop spinning


@dataclass(frozen=True)
class RaceResult:
    seconds: float | None = None
    difference: float | None = None  # from the expected outputs, as `match` measures it
    failure: str | None = None


def typical(times: Iterable[float]) -> float:
    """The tenth percentile: noise only ever adds time, and the minimum is a single lucky call."""
    return float(np.percentile(list(times), 10))


def race(
    entrants: Mapping[str, tuple[str, Job]],
    expected: Arrays,
    rounds: int,
    advance: Callable[[], None] = lambda: None,
) -> dict[str, RaceResult]:
    """Time each entrant, which is an engine and its job. `advance` is called after each round."""
    results: dict[str, RaceResult] = {}
    with ExitStack() as stack:
        runners: dict[str, EngineProcess] = {}
        for name, entrant in entrants.items():
            try:
                runners[name] = stack.enter_context(EngineProcess(*entrant))
            except EngineError as error:
                results[name] = RaceResult(failure=str(error))
        times: dict[str, list[float]] = {name: [] for name in runners}
        for _ in range(rounds):
            for name, runner in list(runners.items()):
                try:
                    times[name] += runner.burst(BURST)
                except EngineError as error:
                    results[name] = RaceResult(failure=str(error))
                    del runners[name]
                if entrants[name][1].threads > 1:
                    time.sleep(SETTLE)
            advance()
        for name, runner in runners.items():
            results[name] = RaceResult(typical(times[name]), worst_difference(runner.outputs, expected))
    return {name: results[name] for name in entrants}
