"""Resizing along any axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.compositions import filled
from lanewise.graph.coordinates import Coordinates, Filter, ResizeAxis, Rounding, coordinate_table
from lanewise.graph.node import INT32, Node, constant
from lanewise.graph.operators.movement import Reshape, Slice, Transpose
from lanewise.graph.operators.sampling import Sample
from lanewise.graph.operators.spatial import Resample
from lanewise.graph.operators.tables import folded
from lanewise.importers.compositions.indexing import slices
from lanewise.importers.compositions.shaping import check_table
from lanewise.shapes.sizes import fixed

TO_NCHW, TO_NHWC = Transpose((0, 3, 1, 2)), Transpose((0, 2, 3, 1))
_FEW = 4  # elements, which would leave most of a vector empty


def _check(axis: ResizeAxis) -> None:
    if axis.size < 1 or not axis.scale > 0 or axis.extent > np.iinfo(INT32).max:
        raise ModelError(f"cannot resize {axis.extent} pixels to {axis.size}")
    check_table(axis.size)


@dataclass(frozen=True)
class Resizing:
    coordinates: Coordinates
    rounding: Rounding | None  # None for linear interpolation

    def __call__(self, x: Node, axes: Sequence[ResizeAxis]) -> Node:
        changed = {position for position, axis in enumerate(axes) if axis.changes}
        if not changed and None not in map(fixed, x.shape[1:]):
            return x
        if x.dtype == INT32 and self.rounding:  # the kernel for images would round it to float32
            for position in sorted(changed):
                x = slices(x, position, self._nearest(axes[position])).take(x)
            return x
        # A dynamic axis is taken for rows, even if they happen to have the wanted size already.
        if x.rank == 4 and changed <= {1, 2} and (1 in changed or fixed(x.shape[1]) is None):
            return TO_NHWC(self.image(TO_NCHW(x), axes[1], axes[2]))
        if x.rank == 4 and changed <= {2, 3}:
            return self.image(x, axes[2], axes[3])
        for position in sorted(changed):
            before, after = x.shape[:position], x.shape[position + 1 :]
            axis, width = axes[position], math.prod(after)
            image = Reshape((1, math.prod(before), axis.extent, width))(x)
            x = Reshape((*before, axis.size, *after))(self.image(image, axis, ResizeAxis.to(width, width)))
        return x

    def image(self, x: Node, rows: ResizeAxis, columns: ResizeAxis) -> Node:
        return Resample(linear=self.rounding is None)(x, self._table(rows), self._table(columns))

    def _nearest(self, axis: ResizeAxis) -> Node:
        return Reshape((axis.size,))(Slice(1, 0, 1)(self._table(axis)))

    def _table(self, axis: ResizeAxis) -> Node:
        _check(axis)
        places = self.rounding(self.coordinates) if self.rounding else self.coordinates
        return folded(coordinate_table(axis, places))


def filtered(x: Node, position: int, axis: ResizeAxis, filter: Filter, coordinates: Coordinates) -> Node:
    """Cubic or antialiased resizing along one axis. The axes after it, or else those before, fill vectors."""
    _check(axis)
    check_table(filter.taps(axis) * axis.size)
    before, after = x.shape[:position], x.shape[position + 1 :]
    outer, inner, shape = math.prod(before), math.prod(after), (1, filter.taps(axis), axis.size, 1)
    rows = [folded(Reshape(shape)(Transpose((1, 0))(table))) for table in filter.tables(axis, coordinates)]
    ones = filled((1, 1, 1, 1), 1)
    if isinstance(inner, int) and inner <= _FEW:
        columns = constant(np.arange(inner).reshape(1, 1, 1, inner), INT32)
        result = Sample()(Reshape((1, outer, axis.extent, inner))(x), *rows, columns, ones)
    else:
        swap = Transpose((0, 2, 1, 3))
        image = swap(Reshape((outer, axis.extent, inner, 1))(x))
        result = swap(Sample()(image, *rows, filled((1, 1, 1, 1), 0, INT32), ones))
    return Reshape((*before, axis.size, *after))(result)
