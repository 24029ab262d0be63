"""OCR, whose shapes change on every call, against ONNX Runtime. Each engine has a process of its own."""

from functools import cache, partial
from importlib import import_module
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image

from benchmarks.changing import MODULES, engines, total_seconds
from benchmarks.startup import memory

SHAPES, ROUNDS, THREADS = 200, 10, 2
PAGES, WARMING = 30, 5


def measure(shared: Path) -> dict[str, dict[str, float]]:
    """Seconds for all the shapes, loading and compiling included, and resident bytes after half and all."""
    random = np.random.default_rng(0)
    shapes = [(int(random.integers(1, 7)), 3, 48, int(random.integers(320, 2001))) for _ in range(SHAPES)]
    with engines() as in_turn:
        batches = in_turn(partial(_recognise, shared), [shapes[i::ROUNDS] for i in range(ROUNDS)])
    return {
        label: {
            "shapes": sum(seconds for seconds, _ in batches[label]),
            "halfway": batches[label][ROUNDS // 2 - 1][1],
            "end": batches[label][-1][1],
        }
        for label in MODULES
    }


def pages(shared: Path) -> dict[str, float]:
    """The mean seconds for RapidOCR to read a page of a new size, after the first few."""
    with engines() as in_turn:
        times = in_turn(partial(_read, shared), range(PAGES))
    return {label: float(np.mean(seconds[WARMING:])) for label, seconds in times.items()}


def _recognise(shared: Path, shapes: list[tuple[int, ...]]) -> tuple[float, int]:
    return total_seconds(shared / "models/onnx/ppocr_rec.onnx", THREADS, shapes), memory("VmRSS")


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
