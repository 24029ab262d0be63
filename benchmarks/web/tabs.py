"""Chromium under a condition, and an entrant in a tab of its own, which has its own process and heap."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.web.entrants import Condition
from benchmarks.web.site import Site
from lanewise.tools.comparing.engines import Arrays
from lanewise.tools.comparing.race import Entrant
from lanewise.tools.comparing.worker import EngineError
from tests.web.browser import launched, opened


@contextmanager
def chromium(condition: Condition) -> Iterator[Any]:
    """V8 only warns of a flag that it does not know, and drops those after it. So one that shows follows."""
    flags = [f"--js-flags={condition.v8_flag} --expose-gc"] if condition.v8_flag else []
    with launched(*flags) as browser:
        if flags:
            with closing(browser.new_page()) as page:
                if not page.evaluate("'gc' in globalThis"):
                    raise ValueError(f"Chromium {browser.version} does not know {condition.v8_flag}")
        yield browser


class Tab:
    """The functions of entrant.mjs. Nothing of the engine is fetched before `start`."""

    def __init__(self, page: Any, model: dict[str, Any]) -> None:
        self._script = page.evaluate_handle("import('./entrant.mjs')")
        self._model = model

    def feed(self, feeds: Mapping[str, np.ndarray]) -> None:
        encoded = [
            {
                "name": name,
                "type": x.dtype.name,
                "shape": [*x.shape],
                "bytes": b64encode(x.tobytes()).decode(),
            }
            for name, x in feeds.items()
        ]
        self._call("feed", encoded)

    def start(self) -> float:
        return self._call("start", self._model)

    def answer(self, feeds: Mapping[str, np.ndarray]) -> Arrays:
        self.feed(feeds)
        return [np.frombuffer(b64decode(array["bytes"]), array["type"]) for array in self._call("answer")]

    def burst(self, seconds: float) -> list[float]:
        return self._call("burst", seconds)

    def _call(self, function: str, argument: object = None) -> Any:
        try:
            return self._script.evaluate("(script, [name, x]) => script[name](x)", [function, argument])
        except import_module("playwright.sync_api").Error as error:
            raise EngineError(error.message.splitlines()[0].removeprefix("JSHandle.evaluate: ")) from error


@contextmanager
def tab_for(browser: Any, site: Site, name: str, entrant: Entrant, relaxed: bool = True) -> Iterator[Tab]:
    outputs = [*entrant.job.outputs]
    model = {"engine": name, "address": site.publish(entrant), "outputs": outputs, "relaxed": relaxed}
    with opened(browser, site.address) as page:
        tab = Tab(page, model)
        tab.feed(entrant.job.feeds)
        yield tab
