"""Where each pixel of a resized image lies in the input, by every convention, as formulas of tables.

They round to float32 where ONNX Runtime and LiteRT do, so that a tie goes the same way. Sizes are arguments
of the formulas and never pick between them, so one kernel serves every size.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.graph.expression import Expression, Term, call
from lanewise.graph.node import FLOAT, INT32, Node
from lanewise.graph.operators.spatial import Resample
from lanewise.graph.operators.tables import COLUMN, ROW, Tabulated, ceil, float32, floor, parameters
from lanewise.shapes.sizes import Dim, Real, smaller

# As in ONNX Runtime, a coordinate this close to a half counts as exactly a half.
_TIE = Expression("literal", number=1e-6)  # in float64


class ResizeAxis(NamedTuple):
    """One axis. `scale` differs from size / extent where the size was rounded from it."""

    extent: Dim
    size: Dim
    scale: Real

    @classmethod
    def to(cls, extent: Dim, size: Dim) -> "ResizeAxis":
        return cls(extent, size, size / extent if extent else 1.0)

    @property
    def changes(self) -> bool:
        return self.size != self.extent or self.scale != 1


# A table's numbers are the fields of its axis, and then those of its filter.
_EXTENT, _SIZE, _SCALE, _SQUEEZE, _RADIUS, _CUBIC = parameters(6)

Coordinates = Expression  # the place in the input of the output's pixel number ROW
Rounding = Callable[[Expression], Expression]


def _if_less(a: Term, b: Term, then: Term, otherwise: Term) -> Expression:
    return call("where", call("less", a, b), then, otherwise)


def _if_equal(a: Term, b: Term, then: Term, otherwise: Term) -> Expression:
    return call("where", call("equal", a, b), then, otherwise)


def _if_resized(places: Coordinates) -> Coordinates:
    """In ONNX, an axis that keeps its size stays as it is."""
    return call("where", _if_equal(_SIZE, _EXTENT, call("equal", _SCALE, 1), 0), ROW, places)


def _unscaled(x: Expression) -> Expression:
    return float32(x / float32(_SCALE))


def _symmetric() -> Coordinates:
    """ONNX Runtime works out the offset in float32, and the rest in float64."""
    extent, scale = float32(_EXTENT), float32(_SCALE)
    offset = float32(extent / 2 * float32(1 - float32(_SIZE / float32(scale * extent))))
    return float32(offset + (ROW + 0.5) / scale - 0.5)


HALF_PIXEL = float32(_unscaled(ROW + 0.5) - 0.5)
HALF_PIXEL_SYMMETRIC = _symmetric()
PYTORCH_HALF_PIXEL = _if_less(1, _SIZE, HALF_PIXEL, ROW)
ALIGN_CORNERS = _if_resized(float32(float32(ROW * float32(_EXTENT - 1)) / call("max", _SIZE - 1, 1)))
ASYMMETRIC = _unscaled(ROW)
TF_HALF_PIXEL_FOR_NN = _if_resized(_unscaled(ROW + 0.5))
OLD_NEAREST = _if_less(_SCALE, 1, ceil(ASYMMETRIC), ASYMMETRIC)  # ONNX's before opset 11


def tflite_coordinates(corners: bool, centres: bool, linear: bool, fixed_point: bool) -> Coordinates:
    """A `fixed_point` spacing has ten binary places, so the coordinates drift along the axis."""
    inset = _if_less(1, _SIZE, 1, 0) if corners else 0
    extent, size = _EXTENT - inset, _SIZE - inset
    if fixed_point:
        units = floor((extent * 1024 + floor(size / 2)) / size)
        return float32((ROW * units + (floor(units / 2) - 512 if centres else 0)) / 1024)
    spacing = float32(float32(extent) / size)
    return float32(float32((ROW + 0.5) * spacing) - 0.5 * linear if centres else ROW * spacing)


def in_fixed_point(places: Coordinates) -> Coordinates:
    """Cut to ten binary places, as ONNX Runtime's are where it interpolates channels-last bytes."""
    return floor(places * 1024) / 1024


def round_prefer_floor(x: Expression) -> Expression:
    return ceil(x - 0.5 - _TIE)


def round_prefer_ceil(x: Expression) -> Expression:
    return floor(x + 0.5 + _TIE)


def round_half_up(x: Expression) -> Expression:
    return floor(float32(x + 0.5))


def _inside(place: Expression) -> Expression:
    """Even NaN, since kernels do not check what a table says."""
    return call("min", call("max", 0, place), _EXTENT - 1)


def coordinate_table(axis: ResizeAxis, places: Coordinates) -> Node:
    """As `Resample` takes it."""
    place = _inside(places)
    share = call("float32_bits", place - floor(place))
    entry = _if_equal(COLUMN, 0, floor(place), _if_equal(COLUMN, 1, ceil(place), share))
    return Tabulated(entry, tuple(axis), (axis.size, Resample.ENTRY), INT32, Resample.ENTRY)()


def cubic_pieces(distance: Expression, a: Term) -> tuple[Expression, Expression]:
    """Keys' cubic filter within one pixel, and from one to two."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a
    return near, far


@dataclass(frozen=True)
class Filter:
    """Each output pixel is a weighted mean of the pixels around its place."""

    cubic: float | None  # Keys' coefficient; None for the triangle
    antialias: bool  # in shrinking, the filter widens so that every pixel counts
    excludes_outside: bool  # else the pixels at the edges stand for those beyond

    def _squeeze(self, axis: ResizeAxis) -> Real:
        return smaller(axis.scale, 1.0) if self.antialias else 1.0

    def _radius(self, axis: ResizeAxis) -> Real:
        return (1 if self.cubic is None else 2) / self._squeeze(axis)

    def taps(self, axis: ResizeAxis) -> Dim:
        return math.ceil(2 * self._radius(axis))

    def tables(self, axis: ResizeAxis, places: Coordinates) -> tuple[Node, Node]:
        """For each output pixel and tap: the pixel that it reads, and its weight."""
        pixel = floor(places - _RADIUS) + 1 + COLUMN
        distance = call("abs", pixel - places) * _SQUEEZE
        if self.cubic is None:
            weight = call("max", 1 - distance, 0)
        else:
            near, far = cubic_pieces(distance, _CUBIC)
            weight = _if_less(distance, 1, near, _if_less(distance, 2, far, 0))
        if self.excludes_outside:
            weight *= call("equal", _inside(pixel), pixel)
        total = call("total", weight)
        numbers, taps = (*axis, self._squeeze(axis), self._radius(axis), self.cubic or 0), self.taps(axis)
        return (
            Tabulated(_inside(pixel), numbers, (axis.size, taps), INT32, taps)(),
            Tabulated(weight / _if_equal(total, 0, 1, total), numbers, (axis.size, taps), FLOAT, taps)(),
        )
