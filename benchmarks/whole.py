"""Models whose cost can depend on their input, which is therefore new on every call."""

import math
import multiprocessing
import random
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image

from benchmarks import latency
from benchmarks.results import Row
from benchmarks.suite import ModelFiles
from lanewise.importers import read_model
from lanewise.tools.comparing.engines import Arrays, EngineAdapter, Job
from lanewise.tools.comparing.feeds import nudged_feeds
from lanewise.tools.comparing.match import NUDGES, TOLERANCE, whole_rms_error
from lanewise.tools.comparing.race import BURST, RaceResult
from lanewise.tools.comparing.worker import wait_until_idle
from lanewise.tools.outline import outline

WARMING, FEWEST_CALLS, MOST_CALLS = 3, 2, 100
_WARM_SECONDS = 0.3
_PHOTOS = ("astronaut", "coffee", "cat")
_TOKENS, _VOCABULARY = range(9, 49), range(1000, 30000)
_OPEN_SHAPES = {"crnn": (1, 3, 32, 320)}
_RANKED = ("yolo11n_nms", "yolo26n_e2e", "ssdlite", "faster_rcnn", "rtdetr_r18")
_FOUND_ROWS = 0.95  # near-ties decide which detections pass a threshold or a cut
Feeds = dict[str, np.ndarray]


class Inputs:
    """The same number gives the same input in every process."""

    def __init__(self, files: ModelFiles, model: str) -> None:
        self.model, self.photos = model, files.shared / "images"
        source = read_model(files.path(model), "warn")
        self.infos, self.outputs = source.inputs, source.outputs

    def __getitem__(self, number: int) -> Feeds:
        rng, first = np.random.default_rng(number), self.infos[0]
        if self.model.startswith("minilm"):
            tokens = rng.integers(_VOCABULARY.start, _VOCABULARY.stop, (1, rng.choice(_TOKENS)))
            return {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
        if self.model == "silero_vad":
            sound, state = (rng.normal(0, 0.1, shape).astype(np.float32) for shape in ((1, 576), (2, 1, 128)))
            return {"input": sound, "state": state, "sr": np.array(16000)}
        if self.model == "magika":
            return {first.name: rng.integers(256, size=(1, 2048), dtype=np.int32)}
        shape = _OPEN_SHAPES.get(self.model, first.shape)
        photo = _photo(self.photos / f"{_PHOTOS[number % len(_PHOTOS)]}.png")
        if first.dtype == np.uint8:
            return {first.name: _crop(photo, *shape[1:3], rng)[None]}
        frames = np.array([_crop(photo, *shape[-2:], rng) for _ in range(math.prod(shape[2:-2]))])
        return {first.name: np.ascontiguousarray(np.moveaxis(frames, 3, 0).reshape(shape) / np.float32(255))}


@cache
def _photo(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB")


def _crop(photo: Image.Image, height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    box = np.tile(photo.size, 2) * rng.uniform([0, 0, 0.8, 0.8], [0.2, 0.2, 1, 1])
    return np.array(photo.resize((width, height), Image.Resampling.BILINEAR, tuple(box)))


def measure(
    files: ModelFiles, model: str, engines: Mapping[str, EngineAdapter], threads: int, rounds: int
) -> Row:
    """In each round, every engine gets the same new inputs. A time is the mean of all those calls."""
    inputs = Inputs(files, model)
    job = job_for(files, inputs, threads)
    entered = {name: engine for name, engine in engines.items() if job.format in engine.formats}
    checked = checked_feeds(job)
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in entered}
        loads = [processes[name].submit(_load, engine, job, inputs) for name, engine in entered.items()]
        for load in loads:
            load.result()
        results = {name: RaceResult(processes[name].submit(_answers, checked).result()) for name in entered}

        def play(first: int, count: int) -> dict[str, list[float]]:
            order = random.sample(list(processes), len(processes))
            return {
                name: processes[name].submit(_times, range(first, first + count)).result() for name in order
            }

        slowest = max(map(min, play(1, WARMING).values()))
        calls, warming = (min(math.ceil(time / slowest), MOST_CALLS) for time in (BURST, _WARM_SECONDS))
        calls = max(calls, FEWEST_CALLS)
        play(1 + WARMING, warming - 1)
        for number in range(rounds):
            for name, times in play(WARMING + warming + number * calls, calls).items():
                results[name].bursts.append(times)
    row = latency.timings(results, mean=True)
    for name, result in results.items():
        row[name] |= judge(files, inputs, job, checked, result.answers)
    return row


def job_for(files: ModelFiles, inputs: Inputs, threads: int) -> Job:
    return Job(files.path(inputs.model), inputs[0], tuple(info.name for info in inputs.outputs), threads)


def checked_feeds(job: Job) -> list[Feeds]:
    """The first input and, for a quantised model, its nudged copies."""
    return [dict(job.feeds), *nudged_feeds(job.feeds, NUDGES if _is_quantised(job.path) else 0)]


@cache
def _is_quantised(path: Path) -> bool:
    return outline(path.read_bytes()).quantised


def judge(
    files: ModelFiles, inputs: Inputs, job: Job, checked: Sequence[Feeds], found: Sequence[Arrays]
) -> dict:
    expected = latency.reference_answers(job, checked[1:])
    if inputs.model in _RANKED:
        return _judge_rows(found[0], expected[0])
    if inputs.model == "minilm_int8":  # tokens cannot be nudged, so its noise is its distance from floats
        ((exact,),) = latency.reference_answers(replace(job, path=files.path("minilm")), ())
        error = whole_rms_error(found[0][0], expected[0][0])
        return {"right": error < whole_rms_error(exact, expected[0][0]), "error": error}
    return latency.judge(found, expected, [info.zero_point or 0 for info in inputs.outputs])


def _judge_rows(found: Arrays, expected: Arrays) -> dict:
    """Near-ties reorder detections, so each is paired with the nearest of the other engine's."""
    ours, theirs = (
        np.column_stack([array[0] if array.ndim == 3 else array for array in outputs]).astype(float)
        for outputs in (found, expected)
    )
    if not len(ours) or not len(theirs):
        return {"right": len(ours) == len(theirs), "error": float(len(ours) != len(theirs))}
    scale = abs(theirs).max(axis=0) + 1e-30
    distances = (abs(theirs[:, None] - ours) / scale).max(axis=2)
    paired = distances.min(axis=1) <= TOLERANCE
    error = whole_rms_error(ours[distances.argmin(axis=1)][paired], theirs[paired]) if paired.any() else 1.0
    return {"right": bool(paired.sum() >= _FOUND_ROWS * max(len(ours), len(theirs))), "error": error}


# The rest runs in each engine's own process.
_resident: dict = {}


def _load(engine: EngineAdapter, job: Job, inputs: Inputs) -> None:
    _resident.update(call=engine.load(engine.prepare(), job), job=job, inputs=inputs)


def _feed(feeds: Feeds) -> None:
    """An adapter may hold on to the job's arrays, so those are kept unless the shape changes."""
    held = _resident["job"].feeds
    for name, array in feeds.items():
        if held[name].shape == array.shape:
            np.copyto(held[name], array)
        else:
            held[name] = array


def _answers(checked: Sequence[Feeds]) -> list[Arrays]:
    answers = []
    for feeds in checked:
        _feed(feeds)
        answers.append([np.array(output) for output in _resident["call"]()])
    return answers


def _times(numbers: range) -> list[float]:
    times = []
    for feeds in [_resident["inputs"][number] for number in numbers]:
        _feed(feeds)
        start = perf_counter()
        _resident["call"]()
        times.append(perf_counter() - start)
    if _resident["job"].threads > 1:
        wait_until_idle()
    return times
