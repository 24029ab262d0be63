"""Nearest and linear resizing, with every convention for where an output pixel lies in the input."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, Array, Node, constant
from lanewise.graph.operators.movement import Reshape, Transpose
from lanewise.graph.operators.spatial import Resample
from lanewise.graph.sizes import fixed
from lanewise.importers.shaping import positions

TO_NCHW, TO_NHWC = Transpose((0, 3, 1, 2)), Transpose((0, 2, 3, 1))


class Stretching(NamedTuple):
    """One axis. `scale` differs from size / extent where the size was rounded from it."""

    extent: int
    size: int
    scale: float

    @classmethod
    def to(cls, extent: int, size: int) -> "Stretching":
        return cls(extent, size, size / extent if extent else 1.0)

    @property
    def changes(self) -> bool:
        return self.size != self.extent or self.scale != 1


def _half_pixel(x: Array, axis: Stretching) -> Array:
    return (x + 0.5) / axis.scale - 0.5


# These are computed in float32, as in ONNX Runtime and LiteRT, so that a tie rounds the same way.
COORDINATES: dict[str, Callable[[Array, Stretching], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda x, a: _half_pixel(x, a) + (a.extent - a.size / a.scale) / 2,
    "pytorch_half_pixel": lambda x, a: _half_pixel(x, a) if a.size > 1 else x,
    "align_corners": lambda x, a: x * int(a.extent - 1) / max(int(a.size) - 1, 1),
    "asymmetric": lambda x, a: x / a.scale,
    "tf_half_pixel_for_nn": lambda x, a: (x + 0.5) / a.scale,
}
_TIE = 1e-6  # as in ONNX Runtime, a coordinate this close to a half counts as exactly a half
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x.astype(float) - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x.astype(float) + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Resizing:
    coordinates: Callable[[Array, Stretching], Array]
    rounding: Callable[[Array], Array] | None  # None for linear interpolation

    def __call__(self, x: Node, axes: Sequence[Stretching]) -> Node:
        changed = {position for position, axis in enumerate(axes) if axis.changes}
        # A dynamic axis is taken for rows, even if they happen to have the wanted size already.
        if x.rank == 4 and changed <= {1, 2} and (1 in changed or fixed(x.shape[1]) is None):
            return TO_NHWC(self.image(TO_NCHW(x), axes[1], axes[2]))
        if x.rank == 4 and changed <= {2, 3}:
            return self.image(x, axes[2], axes[3])
        for position in sorted(changed):
            before, after = x.shape[:position], x.shape[position + 1 :]
            axis, width = axes[position], math.prod(after)
            image = Reshape((1, math.prod(before), axis.extent, width))(x)
            x = Reshape((*before, axis.size, *after))(self.image(image, axis, Stretching.to(width, width)))
        return x

    def image(self, x: Node, rows: Stretching, columns: Stretching) -> Node:
        resample = Resample((rows.size, columns.size), linear=self.rounding is None)
        return resample(x, self._places(rows), self._places(columns))

    def _places(self, axis: Stretching) -> Node:
        if axis.size < 1 or not axis.scale > 0:
            raise ModelError(f"cannot resize {axis.extent} pixels to {axis.size}")
        places = positions(axis.size).astype(FLOAT)
        if axis.changes:
            places = self.coordinates(places, axis)
            places = self.rounding(places) if self.rounding else places
        return constant(np.minimum(np.maximum(places, 0), int(axis.extent) - 1), FLOAT)
