"""The trace that `enable_profiling` asks for, in Chrome's format. It has an event for each call."""

import itertools
import json
import os
import threading
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from lanewise.errors import ignoring


class CallLog:
    def __init__(self, prefix: str) -> None:
        self.started_ns, self._origin_ns = time.time_ns(), time.perf_counter_ns()
        self._stem = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
        self._events: list[dict[str, Any]] = []

    def timed(self, run: Callable[[], list[Any]]) -> list[Any]:
        start = self._microseconds()
        outputs = run()
        times = {"ts": start, "dur": self._microseconds() - start}
        caller = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": "Session", "name": "model_run", "ph": "X", "args": {}} | times | caller)
        return outputs

    def save(self) -> str:
        """To a new file. On a coarse or frozen clock, another session may have taken the plain name."""
        path, numbers = Path(f"{self._stem}.json"), itertools.count(2)
        while True:
            with ignoring(FileExistsError), path.open("x") as file:
                json.dump(self._events, file)
                return str(path)
            path = Path(f"{self._stem}_{next(numbers)}.json")

    def _microseconds(self) -> int:
        return (time.perf_counter_ns() - self._origin_ns) // 1000
