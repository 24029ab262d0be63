"""Time and memory from a model file to its first result, each in a fresh process. Memory needs Linux.

`python -m benchmarks.startup MODEL` compares a warm start with NumPy's import, and times what Python adds
to each call. An open extent is taken as 1.
"""

import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import Future, ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import timeit

import numpy as np

import lanewise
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
                outcome = in_new_process(engine, job, cache)
                if label != "openvino" or not outcome.exception():  # it lacks some TFLite operators
                    tries.setdefault(label, []).append(outcome.result())
    return {label: {key: min(run[key] for run in runs) for key in runs[0]} for label, runs in tries.items()}


def in_new_process(engine: str, job: Job, cache: str) -> Future[Costs]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_first_result, engine, job, cache)


def _first_result(name: str, job: Job, cache: str) -> Costs:
    """Imports are timed apart from the rest, and their memory is not counted."""
    os.environ["LANEWISE_CACHE_DIR"] = cache
    engine, launch = ENGINES[name], perf_counter()
    module = engine.prepare()
    if name == "lanewise":  # it would import these on first use
        import_module("lanewise.api.model")
        if not os.listdir(cache):
            for part in ("compiler.templates", "codegen.llvm", f"importers.{job.format}.reader"):
                import_module(f"lanewise.{part}")
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of receiving the job's arrays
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


_WARM_START = """
import sys, time
start = time.perf_counter()
import numpy
middle = time.perf_counter()
import lanewise
model = lanewise.load(sys.argv[1], 2)
model(*[numpy.zeros([n if type(n) is int else 1 for n in info.shape], info.dtype) for info in model.inputs])
print(middle - start, time.perf_counter() - start)
"""


def warm_start(path: str, repeats: int = 11) -> str:
    """The first process fills the cache, and is not counted."""
    command = [sys.executable, "-c", _WARM_START, path]
    runs = [subprocess.check_output(command).split() for _ in range(1 + repeats)]
    numpy, whole = np.median(np.array(runs[1:], float), axis=0) * 1e3
    return f"first result in {whole:.0f} ms, with NumPy's import: {whole / numpy:.2f}x its {numpy:.0f} ms"


def call_overhead(path: str, threads: int) -> str:
    """Times calls that walk none of the plan's steps, so that only the native work is missing.

    With several threads this also counts waking the workers, which real steps would keep spinning.
    """
    model = lanewise.load(path, threads)
    shapes = [[n if type(n) is int else 1 for n in info.shape] for info in model.inputs]
    feeds = {info.name: np.zeros(shape, info.dtype) for info, shape in zip(model.inputs, shapes, strict=True)}
    model.run(feeds)
    program = model._state().last_call._program
    *arguments, first_step, _ = program._arguments
    program._arguments = (*arguments, first_step, first_step)
    names = {"model": model, "feeds": feeds, "arrays": tuple(feeds.values())}
    costs = []
    for call in ("model(*arrays)", "model.run(feeds)"):
        seconds = min(timeit(call, number=1000, globals=names) for _ in range(50)) / 1000
        costs.append(f"{call} adds {seconds * 1e6:.1f} us")
    return f"threads={threads}, of which the plan uses {program.plan.threads}: {', '.join(costs)}"


if __name__ == "__main__":
    print(warm_start(sys.argv[1]), *[call_overhead(sys.argv[1], threads) for threads in (1, 2)], sep="\n")
