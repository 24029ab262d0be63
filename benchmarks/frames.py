"""The frames suite: from a camera's frame to the answer, timed as the whole models are."""

from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks import latency, whole
from benchmarks.frame_pipelines import from_frames
from benchmarks.frame_recipes import RECIPES, Frames
from benchmarks.inputs import Feeds
from benchmarks.results import Row
from benchmarks.suite import ModelFiles
from lanewise.importers import read_model
from lanewise.tools.comparing.engines import ENGINES, REFERENCES, Arrays, EngineAdapter, Job
from lanewise.tools.comparing.match import MOST_SPREADS
from lanewise.tools.comparing.worker import EngineProcess

_CHECKED_FRAMES = 8
_LARGEST_ERROR = 0.25  # however unsteady the reference is


def measure(
    files: ModelFiles, model: str, engines: Mapping[str, EngineAdapter], threads: int, rounds: int
) -> Row:
    recipe = RECIPES[model]
    path = files.path(recipe.file or model)
    interface = read_model(path, "warn").interface
    picture, outputs = interface.inputs[0].name, tuple(info.name for info in interface.outputs)
    frames = Frames(files.shared / "images", picture)
    job = Job(path, {picture: frames[0][picture].copy()}, outputs, threads)
    checked = [frames[number] for number in range(_CHECKED_FRAMES)]
    with EngineProcess(from_frames(ENGINES[REFERENCES[job.format]], recipe), job) as reference:
        expected = [reference.run(feeds) for feeds in checked]
        disturbed = [reference.run(_moved_one_step(feeds)) for feeds in checked]
    entered = {
        name: from_frames(engine, recipe) for name, engine in engines.items() if job.format in engine.formats
    }
    results = whole.race(entered, job, frames, checked, rounds)
    row = latency.timings(results, mean=True)
    for name, result in results.items():
        if not result.failure:
            row[name] |= judge(result.answers, expected, disturbed, are_boxes=bool(recipe.head))
    return row


def _moved_one_step(feeds: Feeds) -> Feeds:
    rng = np.random.default_rng(0)
    return {
        name: np.uint8((frame + rng.choice(np.int16([-1, 1]), frame.shape)).clip(0, 255))
        for name, frame in feeds.items()
    }


def judge(
    found: Sequence[Arrays], expected: Sequence[Arrays], disturbed: Sequence[Arrays], are_boxes: bool
) -> dict:
    """Each has answers to several frames. `disturbed` are the reference's when every pixel moves one step.

    Correct resizers round differently by that much, so the change that it causes is the measure of an error.
    """
    error_of = _box_error if are_boxes else _tensor_error
    error, noise = error_of(found, expected), error_of(disturbed, expected)
    return {"right": error <= min(MOST_SPREADS * noise, _LARGEST_ERROR), "error": error}


def _tensor_error(found: Sequence[Arrays], expected: Sequence[Arrays]) -> float:
    """The relative RMS error of the worst output."""
    ours, theirs = ([np.array(frames) for frames in zip(*run, strict=True)] for run in (found, expected))
    return latency.judge([ours], [theirs], [0] * len(theirs))["error"]


def _box_error(found: Sequence[Arrays], expected: Sequence[Arrays]) -> float:
    """What the mean box of either side lacks of its best match on the other: 0 if all agree, 1 if none."""
    best = []
    for (ours,), (theirs,) in zip(found, expected, strict=True):
        if ours.shape[1:] != theirs.shape[1:]:
            return 1.0
        likeness = _likeness(ours[:, None], theirs[None])
        best += [*likeness.max(axis=0, initial=0), *likeness.max(axis=1, initial=0)]
    return float(1 - np.mean(best)) if best else 1.0  # frames without boxes would check nothing


def _likeness(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of rows of one class: their intersection over union, times the lower score over the higher."""
    low, high = np.minimum(a, b, dtype=float), np.maximum(a, b, dtype=float)
    shared = _area(high[..., :2], low[..., 2:4])
    union = _area(a[..., :2], a[..., 2:4]) + _area(b[..., :2], b[..., 2:4]) - shared
    return np.nan_to_num(
        shared / union * low[..., 4] / high[..., 4] * (a[..., 5] == b[..., 5])
    )  # NaN is no match


def _area(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """In whole pixels, both ends counted, so that a box which an edge has flattened still has one."""
    return (end.astype(float) - start + 1).clip(0).prod(axis=-1)
