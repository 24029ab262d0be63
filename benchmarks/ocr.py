"""OCR, whose shapes change on every call, against ONNX Runtime. Each engine has a process of its own."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from PIL import Image

from benchmarks.startup import memory
from lanewise.tools.comparing.worker import wait_until_idle

MODULES = {"lanewise": "lanewise.onnxruntime", "reference": "onnxruntime"}
SHAPES, ROUNDS, THREADS = 200, 10, 2


def measure(shared: Path) -> dict[str, dict[str, float]]:
    """Seconds for all the shapes, loading and compiling included; resident bytes after half of them and
    after all; and the mean seconds for a warm RapidOCR to read a page that it has not seen."""
    random = np.random.default_rng(0)
    shapes = [(int(random.integers(1, 7)), 3, 48, int(random.integers(320, 2001))) for _ in range(SHAPES)]
    with ExitStack() as stack:
        folder, spawn = stack.enter_context(TemporaryDirectory()), multiprocessing.get_context("spawn")
        processes = {
            label: stack.enter_context(ProcessPoolExecutor(1, spawn, _start, (module, folder)))
            for label, module in MODULES.items()
        }

        def in_turn(function, arguments: list) -> dict[str, list]:
            results: dict[str, list] = {label: [] for label in processes}
            for argument in arguments:
                for label, process in processes.items():
                    results[label].append(process.submit(function, shared, argument).result())
                    process.submit(wait_until_idle).result()
            return results

        batches = in_turn(_recognise, [shapes[i::ROUNDS] for i in range(ROUNDS)])
        pages = in_turn(_read, list(range(2 * ROUNDS)))
    return {
        label: {
            "shapes": sum(seconds for seconds, _ in batches[label]),
            "halfway": batches[label][ROUNDS // 2 - 1][1],
            "end": batches[label][-1][1],
            "page": float(np.mean(pages[label][ROUNDS // 2 :])),
        }
        for label in MODULES
    }


def _start(module: str, folder: str) -> None:
    os.environ.update(LANEWISE_CACHE_DIR=folder, ORT_DISABLE_TELEMETRY="1")
    sys.modules["onnxruntime"] = import_module(module)


@cache
def _recogniser(shared: Path):
    engine = sys.modules["onnxruntime"]
    options = engine.SessionOptions()
    options.intra_op_num_threads = THREADS
    return engine.InferenceSession(str(shared / "models/onnx/ppocr_rec.onnx"), options)


def _recognise(shared: Path, shapes: list[tuple[int, ...]]) -> tuple[float, int]:
    random, seconds = np.random.default_rng(0), 0.0
    for shape in shapes:
        lines, start = random.random(shape, np.float32), perf_counter()
        _recogniser(shared).run(None, {"x": lines})
        seconds += perf_counter() - start
    return seconds, memory("VmRSS")


@cache
def _reader():
    return import_module("rapidocr_onnxruntime").RapidOCR(intra_op_num_threads=THREADS)


def _read(shared: Path, seed: int) -> float:
    """Each seed cuts and stretches the page differently, so both models get new shapes."""
    random = np.random.default_rng(seed)
    with Image.open(shared / "images/page.png") as page:
        width, height = (round(side * random.uniform(0.6, 1)) for side in page.size)
        size = round(width * random.uniform(1, 2)), round(height * random.uniform(1.25, 1.75))
        pixels = np.asarray(page.convert("RGB").crop((0, 0, width, height)).resize(size))
    start = perf_counter()
    lines, _ = _reader()(pixels)
    seconds = perf_counter() - start
    assert lines
    return seconds
