"""Where each pixel of a resized image lies in the input, by every convention.

They are computed in float32, as in ONNX Runtime and LiteRT, so that a tie rounds the same way.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, Array
from lanewise.shapes.sizes import smaller

_TIE = 1e-6  # as in ONNX Runtime, a coordinate this close to a half counts as exactly a half


class ResizeAxis(NamedTuple):
    """One axis. `scale` differs from size / extent where the size was rounded from it."""

    extent: int
    size: int
    scale: float

    @classmethod
    def to(cls, extent: int, size: int) -> "ResizeAxis":
        return cls(extent, size, size / extent if extent else 1.0)

    @property
    def changes(self) -> bool:
        return self.size != self.extent or self.scale != 1


Coordinates = Callable[[Array, ResizeAxis], Array]
Rounding = Callable[[Array], Array]


def half_pixel(x: Array, axis: ResizeAxis) -> Array:
    return (x + 0.5) / axis.scale - 0.5


def half_pixel_symmetric(x: Array, axis: ResizeAxis) -> Array:
    """ONNX Runtime works out the offset in float32, and the rest in float64."""
    extent, size, scale = map(np.float32, axis)
    offset = extent / 2 * (1 - size / (scale * extent))
    return np.asarray(offset + (x.astype(float) + 0.5) / scale - 0.5, FLOAT)


def pytorch_half_pixel(x: Array, axis: ResizeAxis) -> Array:
    return half_pixel(x, axis) if axis.size > 1 else x


def align_corners(x: Array, axis: ResizeAxis) -> Array:
    return np.asarray(x * (axis.extent - 1) / max(axis.size - 1, 1))


def asymmetric(x: Array, axis: ResizeAxis) -> Array:
    return x / axis.scale


def tf_half_pixel_for_nn(x: Array, axis: ResizeAxis) -> Array:
    return (x + 0.5) / axis.scale


def old_nearest(x: Array, axis: ResizeAxis) -> Array:
    """ONNX's before opset 11."""
    return np.ceil(x / axis.scale) if axis.scale < 1 else x / axis.scale


@dataclass(frozen=True)
class TfliteCoordinates:
    corners: bool
    centres: bool
    linear: bool
    fixed_point: bool = False  # the step has ten binary places, so the coordinates drift along the axis

    def __call__(self, x: Array, axis: ResizeAxis) -> Array:
        inset = 1 if self.corners and axis.size > 1 else 0
        if self.fixed_point:
            units = (1024 * (axis.extent - inset) + (axis.size - inset) // 2) // (axis.size - inset)
            return np.asarray((x.astype(float) * units + self.centres * (units // 2 - 512)) / 1024, FLOAT)
        step = np.float32(axis.extent - inset) / np.float32(axis.size - inset)
        return np.asarray((x + 0.5) * step - 0.5 * self.linear if self.centres else x * step)


@dataclass(frozen=True)
class FixedPointCoordinates:
    """Cut to ten binary places, as ONNX Runtime's are where it interpolates channels-last bytes."""

    exact: Coordinates

    def __call__(self, x: Array, axis: ResizeAxis) -> Array:
        return np.asarray(np.floor(self.exact(x, axis) * 1024) / 1024)


def round_prefer_floor(x: Array) -> Array:
    return np.asarray(np.ceil(x.astype(float) - 0.5 - _TIE))


def round_prefer_ceil(x: Array) -> Array:
    return np.asarray(np.floor(x.astype(float) + 0.5 + _TIE))


def round_half_up(x: Array) -> Array:
    return np.asarray(np.floor(x + 0.5))


def source_places(axis: ResizeAxis, coordinates: Coordinates, rounding: Rounding | None) -> Array:
    places: Array = np.arange(axis.size).astype(FLOAT)
    # With both of its flags, TFLite shifts even an axis that keeps its size.
    if axis.changes or isinstance(coordinates, TfliteCoordinates):
        places = coordinates(places, axis)
        places = rounding(places) if rounding else places
    return np.asarray(np.minimum(np.maximum(places, 0), axis.extent - 1))


def cubic_pieces(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys' cubic filter within one pixel, and from one to two. It takes arrays and expressions alike."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a
    return near, far


@dataclass(frozen=True)
class Filter:
    """Each output pixel is a weighted mean of the pixels around its place."""

    cubic: float | None  # Keys' coefficient; None for the triangle
    antialias: bool  # in shrinking, the filter widens so that every pixel counts
    excludes_outside: bool  # else the pixels at the edges stand for those beyond

    def _squeeze(self, axis: ResizeAxis) -> float:
        return smaller(axis.scale, 1.0) if self.antialias else 1.0

    def _radius(self, axis: ResizeAxis) -> float:
        return (1 if self.cubic is None else 2) / self._squeeze(axis)

    def taps(self, axis: ResizeAxis) -> int:
        return math.ceil(2 * self._radius(axis))

    def pixels(self, axis: ResizeAxis, coordinates: Coordinates) -> tuple[Array, Array]:
        """For each tap and output pixel, the pixel that it reads and its weight."""
        places = coordinates(np.arange(axis.size).astype(FLOAT), axis).astype(float)
        pixels = np.floor(places - self._radius(axis)) + 1 + np.arange(self.taps(axis))[:, None]
        distances = abs(pixels - places) * self._squeeze(axis)
        if self.cubic is None:
            weights = np.maximum(1 - distances, 0)
        else:
            weights = np.select([distances < 1, distances < 2], cubic_pieces(distances, self.cubic))
        inside = np.clip(pixels, 0, axis.extent - 1)
        if self.excludes_outside:
            weights = weights * (inside == pixels)
        totals = weights.sum(axis=0)
        return inside, weights / np.where(totals == 0, 1, totals)


def filter_table(filter: Filter, axis: ResizeAxis, coordinates: Coordinates, part: int) -> Array:
    return filter.pixels(axis, coordinates)[part]


def coordinate_table(places: Array, extent: int) -> Array:
    """What kernels read, for each place: the pixels on either side, then the bits of the second's share."""
    if not 0 <= places.min() <= places.max() <= extent - 1:
        raise ModelError(f"cannot resize {extent} pixels to {len(places)} at the given coordinates")
    table = np.empty((len(places), 3), np.int32)
    table[:, 0], table[:, 1], table[:, 2] = places, np.ceil(places), (places % 1).astype(FLOAT).view(np.int32)
    return table
