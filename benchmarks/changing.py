"""Models that get a new shape on every call, against ONNX Runtime, and against themselves with it fixed."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib import import_module
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import onnx

import lanewise
from lanewise.tools.comparing.race import BURST, typical
from lanewise.tools.comparing.worker import time_calls, wait_until_idle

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
WARMING, CALLS, ROUNDS = 12, 40, 8


@contextmanager
def engines() -> Iterator[Callable[[Callable, Sequence], dict[str, list]]]:
    """A process for each, with an empty cache. Gives a `map` whose calls take turns between them."""
    with ExitStack() as stack:
        folder, spawn = stack.enter_context(TemporaryDirectory()), multiprocessing.get_context("spawn")
        processes = {
            label: stack.enter_context(ProcessPoolExecutor(1, spawn, _start, (module, folder)))
            for label, module in MODULES.items()
        }

        def in_turn(function: Callable, arguments: Sequence) -> dict[str, list]:
            results: dict[str, list] = {label: [] for label in processes}
            for argument in arguments:
                for label, process in processes.items():
                    results[label].append(process.submit(function, argument).result())
                    process.submit(wait_until_idle).result()
            return results

        yield in_turn


def _start(module: str, folder: str) -> None:
    os.environ.update(LANEWISE_CACHE_DIR=folder, ORT_DISABLE_TELEMETRY="1")
    sys.modules["onnxruntime"] = import_module(module)


@cache
def _session(path: Path, threads: int):
    engine = sys.modules["onnxruntime"]
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    return engine.InferenceSession(str(path), options)


def total_seconds(path: Path, threads: int, shapes: Sequence[tuple[int, ...]]) -> float:
    """In one of the `engines`. The first time, it includes loading."""
    random, seconds = np.random.default_rng(0), 0.0
    for shape in shapes:
        x, start = random.random(shape, np.float32), perf_counter()
        session = _session(path, threads)
        session.run(None, {session.get_inputs()[0].name: x})
        seconds += perf_counter() - start
    return seconds


def measure(path: Path, threads: int) -> dict[str, float]:
    """Mean seconds for a call after the warming. They include planning a class of sizes that comes late."""
    every = list(product(*SHAPES[path.stem]))
    shapes = [every[i] for i in np.random.default_rng(0).choice(len(every), WARMING + CALLS, replace=False)]
    rounds = [shapes[:WARMING], *[shapes[WARMING + i :: ROUNDS] for i in range(ROUNDS)]]
    with engines() as in_turn:
        times = in_turn(partial(total_seconds, path, threads), rounds)
    means = {label: sum(seconds[1:]) / CALLS for label, seconds in times.items()}
    return means | _against_fixed(path, threads, shapes)


def _against_fixed(path: Path, threads: int, shapes: Sequence[tuple[int, ...]]) -> dict[str, float]:
    """Seconds at the first shape, open and fixed; and the median seconds to get a new shape's program."""
    proto = onnx.load(path)
    for dimension, extent in zip(proto.graph.input[0].type.tensor_type.shape.dim, shapes[0], strict=True):
        dimension.dim_value = extent
    x = np.random.default_rng(0).random(shapes[0], np.float32)
    models = {"repeated": lanewise.load(path, threads), "fixed": lanewise.load(proto, threads)}
    times: dict[str, list[float]] = {name: [] for name in (*models, "filling")}
    for _, (name, model) in product(range(ROUNDS), models.items()):
        times[name] += time_calls(partial(model, x), BURST)
    loaded = models["repeated"]._state()
    for shape in shapes[1 : 1 + WARMING]:
        models["repeated"](x)  # so that the caches are as a call leaves them
        arrays, start = [np.empty(shape, np.float32)], perf_counter()
        loaded.program(loaded.parts[0], arrays)
        times["filling"].append(perf_counter() - start)
    return {name: typical(times[name]) for name in models} | {"filling": float(np.median(times["filling"]))}
