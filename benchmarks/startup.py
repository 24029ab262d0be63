"""Time and memory from a model file to its first result, each in a fresh process. Memory needs Linux."""

import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from lanewise.racing.engines import ENGINES, REFERENCES, Job

Costs = dict[str, float]  # seconds, resident and peak bytes


def measure(job: Job, repeats: int) -> dict[str, Costs]:
    """The least of `repeats` tries, for lanewise on an empty and a warm cache, and for two peers."""
    tries: dict[str, list[Costs]] = {}
    contenders = {"empty": "lanewise", "warm": "lanewise", "openvino": "openvino"}
    contenders["reference"] = REFERENCES[job.format]
    for _ in range(repeats):
        with TemporaryDirectory() as cache:
            for label, engine in contenders.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    outcome = process.submit(_first_result, engine, job, cache)
                if label != "openvino" or not outcome.exception():  # it lacks some TFLite operators
                    tries.setdefault(label, []).append(outcome.result())
    return {label: {key: min(one[key] for one in all) for key in all[0]} for label, all in tries.items()}


def _first_result(name: str, job: Job, cache: str) -> Costs:
    """Importing the package is not counted. What an engine imports or opens later, while it loads, is."""
    os.environ["LANEWISE_CACHE_DIR"] = cache
    engine = ENGINES[name]
    module = engine.prepare()
    if name == "lanewise":
        from lanewise import load  # noqa: F401
    before, start = _memory("VmRSS"), perf_counter()
    call = engine.load(module, job)
    call()
    seconds = perf_counter() - start
    for _ in range(3):
        call()
    return {"seconds": seconds, "resident": _memory("VmRSS") - before, "peak": _memory("VmHWM") - before}


def _memory(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024
