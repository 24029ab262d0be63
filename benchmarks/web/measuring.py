"""The time of a call, the bytes that a page downloads, and the time to the first result."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from time import sleep
from typing import Any

from benchmarks import latency
from benchmarks.results import Row
from benchmarks.suite import ModelFiles
from benchmarks.web.entrants import CONDITIONS, STARTERS, Condition
from benchmarks.web.site import Site, rivals_versions
from benchmarks.web.tabs import Tab, chromium, tab_for
from lanewise.tools.comparing.engines import EngineAdapter
from lanewise.tools.comparing.race import BURST, Entrant, RaceResult
from lanewise.tools.comparing.worker import EngineError

Engines = Mapping[str, EngineAdapter]

_WARMING = 0.2  # seconds in each burst of it
_LEAST_GAIN = 1.02
_SETTLED_AFTER = 3  # bursts in a row without that gain
_BROWSER_SETTLES = 0.5  # seconds, for the work that a new browser does for itself


def versions() -> dict[str, str]:
    with chromium(CONDITIONS["default"]) as browser:
        return {"Chromium": browser.version} | rivals_versions()


def races(
    site: Site, files: ModelFiles, models: Sequence[str], engines: Engines, condition: Condition, rounds: int
) -> Iterator[tuple[str, Row]]:
    with chromium(condition) as browser:
        in_tabs = partial(_race, browser, site, condition.relaxed)
        for model in models:
            yield model, latency.measure(files, model, engines, 1, rounds, in_tabs)


def downloads(site: Site, files: ModelFiles, model: str, engines: Engines) -> dict[str, int]:
    """Uncompressed bytes from the import to the first result, and under "file" those of the model."""
    sizes = {"file": files.path(model).stat().st_size}
    with chromium(CONDITIONS["default"]) as browser:
        for name, entrant in _entrants(files, model, engines).items():
            with tab_for(browser, site, name, entrant) as tab:
                site.sent.clear()
                tab.start()
                sizes[name] = sum(site.sent)
    return sizes


def first_results(
    site: Site, files: ModelFiles, model: str, engines: Engines, repeats: int
) -> dict[str, float]:
    """The least seconds from the import to the first result, each time in a new browser."""
    entrants = _entrants(files, model, {name: engines[name] for name in STARTERS if name in engines})
    seconds = dict.fromkeys(entrants, math.inf)
    for _ in range(repeats):
        for name, entrant in entrants.items():
            with chromium(CONDITIONS["default"]) as browser, tab_for(browser, site, name, entrant) as tab:
                sleep(_BROWSER_SETTLES)
                seconds[name] = min(seconds[name], tab.start())
    return seconds


def _entrants(files: ModelFiles, model: str, engines: Engines) -> dict[str, Entrant]:
    jobs = latency.jobs_for(files, model, files.job(model, 1), engines)
    return {name: Entrant(engines[name], job) for name, job in jobs.items()}


def _race(
    browser: Any, site: Site, relaxed: bool, entrants: Mapping[str, Entrant], rounds: int
) -> dict[str, RaceResult]:
    results, running = {}, {}
    with ExitStack() as stack:
        for name, entrant in entrants.items():
            tab = stack.enter_context(tab_for(browser, site, name, entrant, relaxed))
            try:
                tab.start()
                results[name] = RaceResult([*map(tab.answer, [entrant.job.feeds, *entrant.more_feeds])])
                tab.feed(entrant.job.feeds)
                _warm(tab)
                running[name] = tab
            except EngineError as error:
                results[name] = RaceResult(failure=str(error))
        for _ in range(rounds):
            for name in random.sample(list(running), len(running)):
                results[name].bursts.append(running[name].burst(BURST))
    return results


def _warm(tab: Tab) -> None:
    """V8 optimises a function in the background once it is hot, so run until the calls stop speeding up."""
    best, without_gain = math.inf, 0
    while without_gain < _SETTLED_AFTER:
        fastest = min(tab.burst(_WARMING))
        without_gain = 0 if fastest * _LEAST_GAIN < best else without_gain + 1
        best = min(best, fastest)
