"""Seeded inputs for a model, for when only its speed or its agreement with another engine matters."""

from collections.abc import Mapping, Sequence

import numpy as np

from lanewise.errors import InputError
from lanewise.graph.node import Array
from lanewise.program.interface import TensorInfo

_NUDGED = 0.1  # of the elements


class OpenShapeError(InputError):
    """The model leaves an input's size open, and none was chosen."""


def sample_feeds(inputs: Sequence[TensorInfo], shapes: Mapping[str, Sequence[int]]) -> dict[str, Array]:
    """Floats lie in [0, 1) and bytes fill their range. Wider integers may be indices, so they are zero."""
    random = np.random.default_rng(0)
    feeds: dict[str, Array] = {}
    for info in inputs:
        shape = shapes[info.name] if info.name in shapes else _declared_shape(info)
        if info.dtype.kind == "f":
            feeds[info.name] = np.asarray(random.random(shape), info.dtype)
        elif info.dtype in (np.int8, np.uint8):
            feeds[info.name] = random.integers(0, 256, shape, np.uint8).view(info.dtype)
        else:
            feeds[info.name] = np.zeros(shape, info.dtype)
    return feeds


def can_be_nudged(array: Array) -> bool:
    """Wider integers may be indices."""
    return array.size > 0 and (array.dtype.kind == "f" or array.dtype in (np.int8, np.uint8, np.int16))


def nudged_feeds(feeds: Mapping[str, Array], count: int) -> list[dict[str, Array]]:
    """Copies in which a few elements move by one 8-bit step."""
    random = np.random.default_rng(0)

    def nudged(array: Array) -> Array:
        if not can_be_nudged(array):
            return array
        low, high = float(array.min()), float(array.max())
        steps = random.choice([-1, 0, 1], array.shape, p=[_NUDGED / 2, 1 - _NUDGED, _NUDGED / 2])
        step = (high - low) / 255 if array.dtype.kind == "f" else 1
        return np.asarray(np.clip(array + step * steps, low, high), array.dtype)

    return [{name: nudged(array) for name, array in feeds.items()} for _ in range(count)]


def _declared_shape(info: TensorInfo) -> list[int]:
    """A dynamic batch is taken as one; no other extent is guessed."""
    if info.shape is None or not all(isinstance(extent, int) for extent in info.shape[1:]):
        found = f"input {info.name!r} has the dynamic shape {info.shape}"
        raise OpenShapeError(f"{found}; choose one with --shape")
    return [extent if isinstance(extent, int) else 1 for extent in info.shape]
