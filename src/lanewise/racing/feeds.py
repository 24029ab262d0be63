"""Seeded inputs for a model, for when only its speed or its agreement with another engine matters."""

from collections.abc import Mapping, Sequence

import numpy as np

from lanewise.errors import InputError
from lanewise.graph.node import Array
from lanewise.graph.source import TensorInfo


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


def _declared_shape(info: TensorInfo) -> list[int]:
    """A dynamic batch is taken as one; no other extent is guessed."""
    if info.shape is None or not all(isinstance(extent, int) for extent in info.shape[1:]):
        raise OpenShapeError(
            f"input {info.name!r} has the dynamic shape {info.shape}; choose one with --shape"
        )
    return [extent if isinstance(extent, int) else 1 for extent in info.shape]
