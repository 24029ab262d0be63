"""How lanewise's time follows the input's size, on models that leave batch, height and width open."""

from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

import lanewise
from lanewise.tools.comparing.race import BURST, typical
from lanewise.tools.comparing.worker import time_calls

# The height and width at first, and at ten times the pixels. ppocr_rec repacks its weights for new widths.
MODELS = {
    "ppocr_det": [(320, 320), (640, 1600)],
    "ppocr_rec": [(48, 320), (48, 3200)],
    "yunet_n_dyn": [(320, 320), (640, 1600)],
}
NEW_SIZES = [(160, 160), (192, 256), (224, 416), (256, 192), (288, 512), (352, 352), (384, 640), (480, 704)]
NEW_SIZES += [(544, 288), (640, 608)]


def measure(path: Path, threads: int, rounds: int) -> dict[str, float]:
    """Seconds per call at three shapes, and the most that a new size added to its first call."""
    small, large = MODELS[path.stem]
    shapes = {"base": (1, 3, *small), "batch": (8, 3, *small), "pixels": (1, 3, *large)}
    new_sizes = NEW_SIZES
    if small[0] == large[0]:  # a line of text has a fixed height
        new_sizes = [(small[0], width) for _, width in NEW_SIZES]
    random = np.random.default_rng(0)
    with lanewise.load(path, threads=threads) as model:
        calls = {name: partial(model, random.random(shape, np.float32)) for name, shape in shapes.items()}
        times: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(rounds):
            for name, call in calls.items():
                times[name] += time_calls(call, BURST)
        planning = []
        for size in new_sizes:
            call = partial(model, random.random((1, 3, *size), np.float32))
            start = perf_counter()
            call()
            planning.append(perf_counter() - start - typical(time_calls(call, BURST)))
    return {name: typical(samples) for name, samples in times.items()} | {"planning": max(planning)}
