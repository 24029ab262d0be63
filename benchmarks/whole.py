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

from benchmarks import latency
from benchmarks.entrants import streaming
from benchmarks.frame_recipes import Frames
from benchmarks.inputs import Feeds, Inputs
from benchmarks.results import Row
from benchmarks.suite import STREAMS, SUITES, ModelFiles
from lanewise.tools.comparing.engines import Arrays, EngineAdapter, Job
from lanewise.tools.comparing.feeds import nudged_feeds
from lanewise.tools.comparing.match import NUDGES, TOLERANCE, whole_rms_error
from lanewise.tools.comparing.race import BURST, RaceResult
from lanewise.tools.comparing.worker import wait_until_idle
from lanewise.tools.outline import outline

WARMING, FEWEST_CALLS, MOST_CALLS = 3, 2, 2000
_PROGRAM_WARMING = 300  # calls, which meet the buckets of lengths that a program's inputs have
_CHECKED_FRAMES = 200
_WARM_SECONDS = 0.3
_RANKED = ("yolo11n_nms", "yolo26n_e2e", "ssdlite", "faster_rcnn", "rtdetr_r18")
_FOUND_ROWS = 0.95  # near-ties decide which detections pass a threshold or a cut


def measure(
    files: ModelFiles, model: str, engines: Mapping[str, EngineAdapter], threads: int, rounds: int
) -> Row:
    """A time is the mean of all calls."""
    inputs = Inputs(files, model)
    job = job_for(files, inputs, threads)
    entered = {name: engine for name, engine in engines.items() if job.format in engine.formats}
    if model in STREAMS:
        entered = {name: streaming(engine) for name, engine in entered.items()}
    checked = checked_feeds(inputs, job)
    first_calls = _PROGRAM_WARMING if model in SUITES["programs"] else WARMING
    results = race(entered, job, inputs, checked, rounds, first_calls)
    row = latency.timings(results, mean=True)
    for name, result in results.items():
        if not result.failure:
            row[name] |= judge(files, inputs, job, checked, result.answers)
    return row


def race(
    entered: Mapping[str, EngineAdapter],
    job: Job,
    inputs: Inputs | Frames,
    checked: Sequence[Feeds],
    rounds: int,
    first_calls: int = WARMING,
) -> dict[str, RaceResult]:
    """Every engine answers `checked`, and then in each round gets the same new inputs."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in entered}
        loads = {name: processes[name].submit(_load, entered[name], job, inputs, checked) for name in entered}
        results = {}
        for name, load in loads.items():
            if error := load.exception():
                results[name] = RaceResult(failure=f"{type(error).__name__}: {error}")
                del processes[name]
            else:
                results[name] = RaceResult(load.result())

        def play(first: int, count: int) -> dict[str, list[float]]:
            order = random.sample(list(processes), len(processes))
            return {
                name: processes[name].submit(_times, range(first, first + count)).result() for name in order
            }

        slowest = max(map(min, play(1, first_calls).values()), default=BURST)
        calls, warming = (min(math.ceil(time / slowest), MOST_CALLS) for time in (BURST, _WARM_SECONDS))
        calls = max(calls, FEWEST_CALLS)
        play(1 + first_calls, warming - 1)
        for number in range(rounds):
            for name, times in play(first_calls + warming + number * calls, calls).items():
                results[name].bursts.append(times)
    return results


def job_for(files: ModelFiles, inputs: Inputs, threads: int) -> Job:
    return Job(files.path(inputs.model), inputs[0], tuple(info.name for info in inputs.outputs), threads)


def checked_feeds(inputs: Inputs, job: Job) -> list[Feeds]:
    """A stream's first frames. Otherwise the first input and, for a quantised model, its nudged copies."""
    if inputs.model in STREAMS:
        return [inputs[number] for number in range(_CHECKED_FRAMES)]
    return [dict(job.feeds), *nudged_feeds(job.feeds, NUDGES if _is_quantised(job.path) else 0)]


@cache
def _is_quantised(path: Path) -> bool:
    return outline(path.read_bytes()).quantised


def judge(
    files: ModelFiles, inputs: Inputs, job: Job, checked: Sequence[Feeds], found: Sequence[Arrays]
) -> dict:
    expected = latency.reference_answers(job, checked[1:])
    zero_points = [info.zero_point or 0 for info in inputs.outputs]
    if inputs.model in STREAMS:
        return judge_run(found, expected, zero_points)
    if inputs.model in _RANKED:
        return _judge_rows(found[0], expected[0])
    if inputs.model.startswith("minilm_int8"):  # tokens cannot be nudged, so floats show its noise
        ((exact,),) = latency.reference_answers(replace(job, path=files.path("minilm")), ())
        error = whole_rms_error(found[0][0], expected[0][0])
        return {"right": error < whole_rms_error(exact, expected[0][0]), "error": error}
    return latency.judge(found, expected, zero_points)


def judge_run(found: Sequence[Arrays], expected: Sequence[Arrays], zero_points: Sequence[int]) -> dict:
    """Judges all the frames of a stream as one answer."""
    ours, theirs = ([np.array(frames) for frames in zip(*run, strict=True)] for run in (found, expected))
    judged = latency.judge([ours], [theirs], zero_points)
    return judged | {"right": judged["right"] or all(map(_differ_by_rounding, ours, theirs))}


def _differ_by_rounding(found: np.ndarray, expected: np.ndarray) -> bool:
    """Quantised values may be one apart as an RMS, or less where the expected ones hardly vary."""
    if expected.dtype.kind not in "iu" or found.shape != expected.shape:
        return False
    return bool(np.sqrt(np.mean((found.astype(float) - expected) ** 2)) <= min(1, expected.std() / 2))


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


def _load(engine: EngineAdapter, job: Job, inputs: Inputs | Frames, checked: Sequence[Feeds]) -> list[Arrays]:
    """Returns the answers to `checked`."""
    _resident.update(call=engine.load(engine.prepare(), job), job=job, inputs=inputs)
    return _answers(checked)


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
