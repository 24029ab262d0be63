"""Models that get a new shape on every call, against ONNX Runtime, and against themselves with it fixed."""

import multiprocessing
import os
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib import import_module
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import onnx

import lanewise
from benchmarks.entrants import import_from
from benchmarks.ratios import Ratio, ratio_of_times
from lanewise.tools.comparing.race import BURST, typical
from lanewise.tools.comparing.worker import time_calls, wait_until_idle

Shape = tuple[int, ...]
MODULES = {"lanewise": "lanewise.onnxruntime", "reference": "onnxruntime"}
# The values that each axis takes.
_PHOTOS = [1], [3], range(320, 961, 32), range(320, 961, 32)
SHAPES = {
    "ppocr_det": _PHOTOS,
    "ppocr_rec": (range(1, 7), [3], [48], range(160, 1281)),
    "yunet_n_dyn": _PHOTOS,
    "yolo11n_dyn": ([1], [3], range(256, 641, 32), range(256, 641, 32)),
    "unet": ([1], [3], range(96, 321, 16), range(96, 321, 16)),
}
WARMING, CALLS_A_ROUND, ROUNDS = 12, 5, 8


@contextmanager
def engines(baseline: Path | None = None) -> Iterator[Callable[[Callable, Sequence], dict[str, list]]]:
    """A process for each, with an empty cache. Gives a `map` whose calls take turns between them.

    A `baseline`, which is another checkout of lanewise, takes ONNX Runtime's place.
    """
    ours = MODULES["lanewise"]
    rival = {"baseline": (ours, baseline)} if baseline else {"reference": (MODULES["reference"],)}
    with ExitStack() as stack:
        spawn, processes = multiprocessing.get_context("spawn"), {}
        for label, engine in ({"lanewise": (ours,)} | rival).items():
            folder = stack.enter_context(TemporaryDirectory())
            processes[label] = stack.enter_context(ProcessPoolExecutor(1, spawn, _start, (folder, *engine)))

        def in_turn(function: Callable, arguments: Sequence) -> dict[str, list]:
            results: dict[str, list] = {label: [] for label in processes}
            for argument in arguments:
                for label, process in random.sample(list(processes.items()), len(processes)):
                    results[label].append(process.submit(function, argument).result())
                    process.submit(wait_until_idle).result()
            return results

        yield in_turn


def _start(cache: str, module: str, checkout: Path | None = None) -> None:
    os.environ.update(LANEWISE_CACHE_DIR=cache, ORT_DISABLE_TELEMETRY="1")
    if checkout:
        import_from(checkout)
    sys.modules["onnxruntime"] = import_module(module)


@cache
def session(path: Path, threads: int):
    engine = sys.modules["onnxruntime"]
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    return engine.InferenceSession(str(path), options)


def total_seconds(path: Path, threads: int, shapes: Sequence[Shape]) -> float:
    """In one of the `engines`. The first time, it includes loading."""
    rng, seconds = np.random.default_rng(0), 0.0
    for shape in shapes:
        x, start = rng.random(shape, np.float32), perf_counter()
        loaded = session(path, threads)
        loaded.run(None, {loaded.get_inputs()[0].name: x})
        seconds += perf_counter() - start
    return seconds


def batches(axes: Sequence[Sequence[int]], warming: int, rounds: int) -> list[list[Shape]]:
    """Shapes that all differ: those that warm, and then those of each round, as far as they last."""
    every = list(product(*axes))
    rounds = min(rounds, (len(every) - warming) // CALLS_A_ROUND)
    chosen = np.random.default_rng(0).choice(len(every), warming + rounds * CALLS_A_ROUND, replace=False)
    shapes = [every[i] for i in chosen]
    return [shapes[:warming], *[shapes[warming + i :: rounds] for i in range(rounds)]]


def measure(path: Path, threads: int) -> dict[str, float]:
    """Mean seconds for a call after the warming. They include planning a bucket of sizes that comes late."""
    shapes = batches(SHAPES[path.stem], WARMING, ROUNDS)
    means = {label: fmean(seconds) for label, seconds in _race(path, threads, shapes, None).items()}
    return means | _against_fixed(path, threads, shapes[0][0])


def over_baseline(path: Path, threads: int, rounds: int, baseline: Path) -> Ratio:
    times = _race(path, threads, batches(SHAPES[path.stem], WARMING, rounds), baseline)
    rows = {label: {"ms": fmean(each) * 1e3, "rounds": each, "mean": True} for label, each in times.items()}
    return ratio_of_times(rows["baseline"], rows["lanewise"])


def _race(
    path: Path, threads: int, shapes: Sequence[Sequence[Shape]], baseline: Path | None
) -> dict[str, list[float]]:
    """The mean seconds for a call in each round but the first, which warms."""
    with engines(baseline) as in_turn:
        times = in_turn(partial(total_seconds, path, threads), shapes)
    return {label: [total / CALLS_A_ROUND for total in totals[1:]] for label, totals in times.items()}


def _against_fixed(path: Path, threads: int, shape: Shape) -> dict[str, float]:
    """Seconds at one shape, for the model as it is and for a copy that has this shape fixed."""
    proto = onnx.load(path)
    for dimension, extent in zip(proto.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        dimension.dim_value = extent
    x = np.random.default_rng(0).random(shape, np.float32)
    models = {"repeated": lanewise.load(path, threads), "fixed": lanewise.load(proto, threads)}
    times: dict[str, list[float]] = {name: [] for name in models}
    for _, (name, model) in product(range(ROUNDS), models.items()):
        times[name] += time_calls(partial(model, x), BURST)
    return {name: typical(times[name]) for name in models}
