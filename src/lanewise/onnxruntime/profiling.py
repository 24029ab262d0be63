"""The trace that `enable_profiling` asks for, in Chrome's format. It has an event for each call."""

import json
import os
import threading
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any


class CallLog:
    def __init__(self, prefix: str) -> None:
        self.started_ns, self._origin_ns = time.time_ns(), time.perf_counter_ns()
        self._path = Path(f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json")
        self._events: list[dict[str, Any]] = []

    def timed(self, run: Callable[[Any], Any], feeds: Any) -> Any:
        start = self._microseconds()
        outputs = run(feeds)
        times = {"ts": start, "dur": self._microseconds() - start}
        caller = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": "Session", "name": "model_run", "ph": "X", "args": {}} | times | caller)
        return outputs

    def save(self) -> str:
        self._path.write_text(json.dumps(self._events))
        return str(self._path)

    def _microseconds(self) -> int:
        return (time.perf_counter_ns() - self._origin_ns) // 1000
