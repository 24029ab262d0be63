"""All that a call on a frame costs beside the network, against what a library takes only to resize it."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import cv2
import numpy as np
from PIL import Image

import lanewise
from benchmarks.frame_pipelines import Preparer, with_ends
from benchmarks.frame_recipes import HEIGHT, RECIPES, Frames, Recipe
from benchmarks.suite import ModelFiles

MODELS = ("ultraface_rfb320@1080p", "yolox_nano@1080p")
_WARMING, _TURNS = 5, 40  # in a round
_RESAMPLES = 1000


@dataclass(frozen=True)
class _Source:
    options: dict  # for `Preprocess`
    encode: Callable[[np.ndarray], np.ndarray]  # from BGR
    resizer: Callable[[np.ndarray, Recipe], Callable[[], object]]  # only the call that it returns is timed


def _as_nv12(frame: np.ndarray) -> np.ndarray:
    planar = cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420)
    return np.vstack([planar[:HEIGHT], planar[HEIGHT:].reshape(2, -1).T.reshape(HEIGHT // 2, -1)])


def _opencv(frame: np.ndarray, recipe: Recipe) -> Callable[[], object]:
    seen, size = frame[:, recipe.columns], recipe.resized
    return lambda: cv2.resize(seen, size)


def _opencv_from_nv12(frame: np.ndarray, recipe: Recipe) -> Callable[[], object]:
    columns, size = recipe.columns, recipe.resized
    return lambda: cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2BGR_NV12)[:, columns], size)


def _pillow(frame: np.ndarray, recipe: Recipe) -> Callable[[], object]:
    image, size = Image.fromarray(frame[:, recipe.columns]), recipe.resized
    return lambda: image.resize(size, Image.Resampling.BILINEAR)


_SOURCES = {
    "bgr": _Source({}, np.asarray, _opencv),
    "nv12": _Source({"source": "nv12"}, _as_nv12, _opencv_from_nv12),
    "bgr, antialias": _Source({"antialias": True}, np.asarray, _pillow),
}


def measure(files: ModelFiles, model: str, rounds: int) -> dict[str, dict[str, float]]:
    """Milliseconds on one thread, for each kind of frame. `margin` is half the 90% interval of `outside`."""
    cv2.setNumThreads(1)
    costs = {}
    for name, source in _SOURCES.items():
        times = np.array([_round(files, model, source, number) for number in range(rounds)]) * 1e3
        everything, network, resizing = np.moveaxis(times, 2, 0)
        outside = everything - network  # within one turn, so that the machine's drift cancels
        drawn = np.random.default_rng(0).integers(rounds, size=(_RESAMPLES, rounds))
        low, high = np.percentile(np.median(outside[drawn], axis=(1, 2)), [5, 95])
        medians = {"network": network, "outside": outside, "resizing": resizing}
        costs[name] = {key: float(np.median(each)) for key, each in medians.items()}
        costs[name]["margin"] = float(high - low) / 2
    return costs


def _round(files: ModelFiles, model: str, source: _Source, number: int) -> list[list[float]]:
    """For each turn, the seconds from frame to answer, of the network alone, and of the library's resizing.

    Each round loads the models anew, since where their memory lies can change their times.
    """
    recipe, path, frames = RECIPES[model], files.path(model), Frames(files.shared / "images", "frame")
    everything, network = with_ends(lanewise, recipe, path, 1, **source.options), lanewise.load(path, 1)
    prepare = Preparer(recipe)
    held, turns = source.encode(frames[0]["frame"]).copy(), []
    for turn in range(_WARMING + _TURNS):
        picture = frames[number * _TURNS + turn]["frame"]
        frame, seconds = source.encode(picture), {}
        for name in random.sample(["everything", "network", "resizing"], 3):
            np.copyto(held, frame)  # as a decoder would, so that all three find the caches alike
            if name == "network":
                prepare(picture)
                call = partial(network, prepare.tensor)
            else:
                call = partial(everything, held) if name == "everything" else source.resizer(held, recipe)
            start = perf_counter()
            call()
            seconds[name] = perf_counter() - start
        turns.append([seconds["everything"], seconds["network"], seconds["resizing"]])
    return turns[_WARMING:]
