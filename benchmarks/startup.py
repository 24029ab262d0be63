"""Time and memory from a model file to its first result, each in a fresh process. Memory needs Linux."""

import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from lanewise.tools.comparing.engines import ENGINES, REFERENCES, Job

Costs = dict[str, float]  # seconds to load and for imports; resident and peak bytes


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
    return {label: {key: min(run[key] for run in runs) for key in runs[0]} for label, runs in tries.items()}


def _first_result(name: str, job: Job, cache: str) -> Costs:
    """Imports are timed apart from the rest, and their memory is not counted."""
    os.environ["LANEWISE_CACHE_DIR"] = cache
    engine, launch = ENGINES[name], perf_counter()
    module = engine.prepare()
    if name == "lanewise":  # it would import these on first use
        import_module("lanewise.api.model")
        import_module(f"lanewise.importers.{job.format}.reader")
    before, start = memory("VmRSS"), perf_counter()
    call = engine.load(module, job)
    call()
    seconds = perf_counter() - start
    for _ in range(3):
        call()
    added = {"resident": memory("VmRSS") - before, "peak": memory("VmHWM") - before}
    return {"seconds": seconds, "imports": start - launch} | added


def rapidocr(page: Path) -> dict[str, Costs]:
    """Peak memory of a whole process that reads a page of text, imports counted."""
    peaks = {}
    with TemporaryDirectory() as cache:
        ours = "lanewise.onnxruntime"
        for label, module in {"empty": ours, "warm": ours, "reference": "onnxruntime"}.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                peaks[label] = {"peak": process.submit(_read_page, module, page, cache).result()}
    return peaks


def _read_page(module: str, page: Path, cache: str) -> float:
    os.environ.update(LANEWISE_CACHE_DIR=cache, ORT_DISABLE_TELEMETRY="1")
    sys.modules["onnxruntime"] = import_module(module)
    lines, _ = import_module("rapidocr_onnxruntime").RapidOCR()(str(page))
    assert lines
    return memory("VmHWM")


def memory(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) * 1024
