"""The race: time every engine in short bursts, in turn, so that all of them meet the same noise."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from lanewise.graph.node import Array
from lanewise.tools.comparing.engines import Arrays, EngineAdapter, Job
from lanewise.tools.comparing.worker import EngineError, EngineProcess

BURST = 0.06  # seconds


@dataclass(frozen=True)
class Entrant:
    engine: EngineAdapter
    job: Job
    more_feeds: Sequence[Mapping[str, Array]] = ()  # to be answered, but not timed


@dataclass(frozen=True)
class RaceResult:
    answers: list[Arrays] = field(default_factory=list)  # for the job's feeds, then for `more_feeds`
    bursts: list[list[float]] = field(default_factory=list)  # the seconds of each call, by round
    failure: str | None = None

    @property
    def seconds(self) -> float | None:
        return None if self.failure else typical(chain(*self.bursts))


def typical(times: Iterable[float]) -> float:
    """The tenth percentile: noise only ever adds time, and the minimum is a single lucky call."""
    return float(np.percentile(list(times), 10))


def race(
    entrants: Mapping[str, Entrant], rounds: int, advance: Callable[[], None] = lambda: None
) -> dict[str, RaceResult]:
    """Each round has a new order, so that no engine always follows the same one. `advance` follows it."""
    results: dict[str, RaceResult] = {}
    running: dict[str, EngineProcess] = {}
    with ExitStack() as stack:

        def start(name: str, entrant: Entrant) -> None:
            try:
                process = stack.enter_context(EngineProcess(entrant.engine, entrant.job))
                results[name] = RaceResult([process.outputs, *map(process.run, entrant.more_feeds)])
                running[name] = process
            except EngineError as error:
                results[name] = RaceResult(failure=str(error))

        with ThreadPoolExecutor() as loaders:
            list(loaders.map(start, entrants, entrants.values()))
        for _ in range(rounds):
            for name in random.sample(list(running), len(running)):
                try:
                    results[name].bursts.append(running[name].burst(BURST))
                except EngineError as error:
                    results[name] = RaceResult(failure=str(error))
                    del running[name]
            advance()
    return {name: results[name] for name in entrants}
