"""How lanewise's time follows the input's size, on models that leave batch, height and width open."""

from functools import partial
from pathlib import Path

import numpy as np

import lanewise
from lanewise.tools.comparing.race import BURST, typical
from lanewise.tools.comparing.worker import time_calls

# The height and width at first, and at ten times the pixels.
MODELS = {
    "ppocr_det": [(320, 320), (640, 1600)],
    "ppocr_rec": [(48, 320), (48, 3200)],
    "yunet_n_dyn": [(320, 320), (640, 1600)],
}


def measure(path: Path, threads: int, rounds: int) -> dict[str, float]:
    """Seconds per call at three shapes."""
    small, large = MODELS[path.stem]
    shapes = {"base": (1, 3, *small), "batch": (8, 3, *small), "pixels": (1, 3, *large)}
    random = np.random.default_rng(0)
    with lanewise.load(path, threads=threads) as model:
        calls = {name: partial(model, random.random(shape, np.float32)) for name, shape in shapes.items()}
        times: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(rounds):
            for name, call in calls.items():
                times[name] += time_calls(call, BURST)
    return {name: typical(samples) for name, samples in times.items()}
