"""Operators that compute on tensors of any rank."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.expression import Expression
from lanewise.graph.node import FLOAT, Array, DType, Node, Operator
from lanewise.graph.operators.movement import broadcast_shapes
from lanewise.shapes.sizes import Dim, Shape

ReduceKind = Literal["sum", "prod", "max", "min", "argmax", "argmin"]


@dataclass(frozen=True)
class Map(Operator):
    """A formula applied to each element, with broadcasting, then cast to `element`.

    Generated code computes in float32 whatever the inputs' types, except in the integer primitives.
    Constants fold in their own type.
    """

    expression: Expression
    element: DType = FLOAT

    def shape(self, *inputs: Node) -> Shape:
        return broadcast_shapes(*[x.shape for x in inputs])

    def dtype(self, *inputs: Node) -> DType:
        return self.element

    def evaluate(self, *inputs: Array) -> Array:
        if FLOAT in (self.element, *[x.dtype for x in inputs]) and not self.expression.has_integers:
            inputs = tuple([x.astype(FLOAT, copy=False) for x in inputs])
        with np.errstate(all="ignore"):
            result = np.asarray(self.expression.evaluate(inputs)).astype(self.element, copy=False)
        shape = np.broadcast_shapes(*[x.shape for x in inputs])
        return result if result.shape == shape else np.broadcast_to(result, shape)


@dataclass(frozen=True)
class MatMul(Operator):
    """Products of float32 matrices on the last two axes; the other axes broadcast."""

    def shape(self, *inputs: Node) -> Shape:
        a, b = inputs
        if min(a.rank, b.rank) < 2 or a.shape[-1] != b.shape[-2] or not a.shape[-1]:
            raise ModelError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        if a.dtype != FLOAT or b.dtype != FLOAT:
            raise ModelError(f"expected float32 matrices, found {a.dtype} and {b.dtype}")
        return *broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]

    def effort(self, node: Node) -> Dim:
        return super().effort(node) * (1 + node.inputs[0].shape[-1] // 64)

    def sums(self, *inputs: Array) -> Array:
        """In float64."""
        with np.errstate(all="ignore"):
            return np.asarray(inputs[0].astype(np.float64) @ inputs[1])

    def evaluate(self, *inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.sums(*inputs).astype(FLOAT)


@dataclass(frozen=True)
class Reduce(Operator):
    """Collapses `axes` to extent one. The `arg` kinds give the first best index.

    `max` and `min` skip NaN, unless that leaves them at their identity: then the result is NaN.
    """

    kind: ReduceKind
    axes: tuple[int, ...]

    def shape(self, *inputs: Node) -> Shape:
        (x,) = inputs
        if len(set(self.axes)) != len(self.axes) or not all(0 <= axis < x.rank for axis in self.axes):
            raise ModelError(f"cannot reduce axes {self.axes} of shape {x.shape}")
        if self.finds_index and (len(self.axes) != 1 or not 0 < x.shape[self.axes[0]] <= 1 << 24):
            raise ModelError(f"{self.kind} needs one axis of 1 to 2**24 elements; found shape {x.shape}")
        return tuple([1 if axis in self.axes else extent for axis, extent in enumerate(x.shape)])

    @property
    def finds_index(self) -> bool:
        return self.kind.startswith("arg")

    def identity(self, dtype: DType = FLOAT) -> float:
        """The result for no elements."""
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
        low, high = (0, 1) if dtype.kind == "b" else (low, high)
        return {"sum": 0, "prod": 1, "max": low, "min": high}[self.kind.removeprefix("arg")]

    def dtype(self, *inputs: Node) -> DType:
        if self.finds_index:
            return np.dtype(np.int64)
        return self._result_type(inputs[0].dtype)

    def _result_type(self, dtype: DType) -> DType:
        """A sum of quantised values would not fit their type."""
        return FLOAT if self.kind == "sum" and dtype.itemsize < FLOAT.itemsize else dtype

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        if self.finds_index:
            numbers = np.where(x == x, x, self.identity()) if x.dtype.kind == "f" else x
            return np.asarray(getattr(np, self.kind)(numbers, self.axes[0], keepdims=True), np.int64)
        combine = {"sum": np.add, "prod": np.multiply, "max": np.fmax, "min": np.fmin}[self.kind]
        with np.errstate(all="ignore"):
            wide = x if x.dtype.kind in "iu" and x.dtype.itemsize >= 4 else x.astype(np.float64)
            total = combine.reduce(wide, self.axes, keepdims=True, initial=self.identity(x.dtype))
            if self.kind in ("max", "min") and x.dtype.kind == "f":
                total = np.where(total == self.identity(), total + wide.sum(self.axes, keepdims=True), total)
            return np.asarray(total).astype(self._result_type(x.dtype))


@dataclass(frozen=True)
class RunningSum(Operator):
    """Each element plus all those before it along one axis, added in order."""

    axis: int

    def shape(self, *inputs: Node) -> Shape:
        (x,) = inputs
        if not 0 <= self.axis < x.rank:
            raise ModelError(f"there is no axis {self.axis} in shape {x.shape}")
        return x.shape

    def evaluate(self, *inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.cumsum(inputs[0], self.axis, inputs[0].dtype)
