"""Operators whose indices are tensors, known only at run time."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import INT32, INT64, Array, Node, Operator
from lanewise.graph.operators.movement import broadcast_shapes
from lanewise.shapes.sizes import Dim, Shape, specialise

BAD_INDEX = "index {value} is out of range for an axis of {limit} elements"
Combine = Literal["replace", "add", "mul", "max", "min"]
_COMBINE: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True)
class Indexing(Operator):
    """Pairs each place in a shape of `extents` with one element of the data, which is the first input.

    On each of its `axes`, the data's position is read from an index tensor that broadcasts over the extents.
    On each of its other axes, the position is the place's own on the axis for which `along` names it.
    """

    axes: tuple[int, ...]
    along: tuple[int | None, ...]
    extents: Shape
    wraps: bool  # a negative index counts from the end; otherwise it is an error
    complaint: str = field(default=BAD_INDEX, kw_only=True)  # the text of the error

    def _check(self, data: Node, indices: tuple[Node, ...]) -> None:
        followed = [(axis, n) for axis, n in zip(self.along, self.extents, strict=True) if axis is not None]
        named = sorted([*self.axes, *[axis for axis, _ in followed]])
        if named != list(range(data.rank)) or any(extent > data.shape[axis] for axis, extent in followed):
            raise ModelError(f"indices for shape {self.extents} do not fit data of shape {data.shape}")
        for _, index in zip(self.axes, indices, strict=True):
            if index.dtype not in (INT32, INT64):
                raise ModelError(f"expected indices of int32 or int64, found {index.dtype}")
            if broadcast_shapes(index.shape, self.extents) != self.extents:
                raise ModelError(f"indices of shape {index.shape} do not fit shape {self.extents}")

    def _positions(self, data: Array, indices: tuple[Array, ...]) -> tuple[Array, ...]:
        positions = dict(zip(self.along, np.indices(specialise(self.extents), sparse=True), strict=True))
        for axis, index in zip(self.axes, indices, strict=True):
            limit = data.shape[axis]
            bad = index[(index >= limit) | (index < (-limit if self.wraps else 0))]
            if bad.size and 0 not in self.extents:
                raise ModelError(self.complaint.format(value=bad[0], limit=limit))
            positions[axis] = index
        return tuple(
            [np.broadcast_to(positions[axis], specialise(self.extents)) for axis in range(data.ndim)]
        )


@dataclass(frozen=True)
class Take(Indexing):
    """Inputs: the data, then the indices. The result has the data's element for each place."""

    def shape(self, *inputs: Node) -> Shape:
        self._check(inputs[0], inputs[1:])
        return self.extents

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0][self._positions(inputs[0], inputs[1:])])


@dataclass(frozen=True)
class Scatter(Indexing):
    """Inputs: the data, an update for each place, then the indices. The result is the updated data.

    If several updates replace one element, the last of them stays. `max` and `min` pass on a NaN.
    """

    combine: Combine = "replace"

    def shape(self, *inputs: Node) -> Shape:
        data, updates = inputs[:2]
        self._check(data, inputs[2:])
        if (updates.dtype, updates.shape) != (data.dtype, self.extents):
            raise ModelError(
                f"expected updates of {data.dtype} {self.extents}, found {updates.dtype} {updates.shape}"
            )
        return data.shape

    def effort(self, node: Node) -> Dim:
        return super().effort(node) + super().effort(node.inputs[1])

    def evaluate(self, *inputs: Array) -> Array:
        result, positions = inputs[0].copy(), self._positions(inputs[0], inputs[2:])
        with np.errstate(all="ignore"):
            if self.combine == "replace":
                result[positions] = inputs[1]
            else:
                _COMBINE[self.combine].at(result, positions, inputs[1])
        return result
