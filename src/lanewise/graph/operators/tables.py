"""Tensors that follow from the dimensions alone: shapes, ramps, and the tables of resizing and pooling.

They are constants to importers and passes. Where one `varies`, `compiler/tables.py` has each call compute it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lanewise.graph.expression import PRIMITIVES, Expression, X, Y, Z, argument, call, in_type
from lanewise.graph.limits import MOST_AXES
from lanewise.graph.node import FLOAT, INT32, INT64, Array, DType, Node, Operator, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.shapes.sizes import Dim, Real, Shape, holds_sizes, specialise, unfixed

ROW, COLUMN = argument(0), argument(1)  # in the formula of a table
_EXACT_STEP = 1 << 24  # a ramp of integers that starts and steps by less is exact in float64

# What the formula of a table may use.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: PRIMITIVES[name] for name in ("add", "sub", "mul", "div", "neg", "abs", "max", "min", "floor")},
    **{name: PRIMITIVES[name] for name in ("less", "equal", "where")},
    "float32": lambda x: np.asarray(x).astype(FLOAT).astype(float),  # the nearest one
    "float32_bits": lambda x: np.asarray(x).astype(FLOAT).view(INT32).astype(float),
    "total": lambda x: np.cumsum(x, axis=1)[:, -1:],  # of the row, added in order
}


@dataclass(frozen=True)
class SizeTensor(Operator):
    """A small tensor, such as a shape, some of whose elements are Sizes."""

    elements: tuple[Any, ...]
    extents: Shape
    element: DType

    def shape(self, *inputs: Node) -> Shape:
        return self.extents

    def dtype(self, *inputs: Node) -> DType:
        return self.element

    def evaluate(self, *inputs: Array) -> Array:
        return np.array(self.elements, self.element).reshape(specialise(self.extents))


@dataclass(frozen=True)
class Tabulated(Operator):
    """A matrix of so many `columns`, reshaped to `extents`, whose elements follow from a formula.

    Its arguments are ROW, COLUMN and then the `numbers`. It is computed in float64 with nothing fused, so
    NumPy and the kernel agree in every bit. A table of integers must get whole numbers below 2**51 from it.
    """

    formula: Expression
    numbers: tuple[Real, ...]
    extents: Shape
    element: DType
    columns: Dim = 1

    @property
    def rows(self) -> Dim:
        return math.prod(self.extents) // self.columns

    def shape(self, *inputs: Node) -> Shape:
        return self.extents

    def dtype(self, *inputs: Node) -> DType:
        return self.element

    def evaluate(self, *inputs: Array) -> Array:
        matrix = specialise((self.rows, self.columns))
        places = np.indices(matrix, float, sparse=True)
        arguments = [*places, *[np.float64(specialise(number)) for number in self.numbers]]

        def compute(term: Expression, operands: list[Any]) -> Any:
            if term.function == "argument":
                return arguments[int(term.number)]
            return _FUNCTIONS[term.function](*operands) if operands else term.number

        table = np.empty(matrix, self.element)
        with np.errstate(all="ignore"):
            table[...] = self.formula.fold(compute)
        return table.reshape(specialise(self.extents))


@dataclass(frozen=True)
class Computed(Operator):
    """A constant as a tensor of the call, so that the operators on it become steps and do not fold."""

    folds: ClassVar[bool] = False

    def shape(self, *inputs: Node) -> Shape:
        return inputs[0].shape

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


def is_table(x: Node) -> bool:
    """Whether a kernel makes it from words of the plan."""
    return x.varies and isinstance(x.op, SizeTensor | Tabulated)


def parameters(count: int) -> list[Expression]:
    """What stands for each of a table's numbers in its formula."""
    return [argument(2 + position) for position in range(count)]


def float32(x: Expression) -> Expression:
    """Applied to a sum, product or quotient of float32 numbers, it gives what float32 arithmetic does."""
    return call("float32", x)


def floor(x: Expression) -> Expression:
    return call("floor", x)


def ceil(x: Expression) -> Expression:
    return -floor(-x)


def ramp(first: Real, step: Real, extents: Shape, dtype: DType) -> Node:
    """Evenly spaced numbers, in C order."""
    if dtype.kind in "iu" and not all(-_EXACT_STEP < number < _EXACT_STEP for number in (first, step)):
        operands = [tensor_of([number], (), INT64) for number in (first, step)]
        return Map(in_type(X + Y * Z, INT64), dtype)(*operands, ramp(0, 1, extents, INT64))
    start, stride = parameters(2)
    return Tabulated(start + ROW * stride, (first, step), extents, dtype)()


def folded(node: Node) -> Node:
    """A constant's value at once, unless it depends on the dimensions."""
    return node if node.varies else constant(node.value())


def tensor_of(elements: Sequence[Any], shape: Shape, dtype: DType) -> Node:
    op = SizeTensor(tuple(elements), shape, dtype)
    return op() if holds_sizes(op) else constant(op.evaluate())


def size_constant(sizes: Sequence[Dim]) -> Node:
    return tensor_of(sizes, (len(sizes),), np.dtype(np.int64))


def elements_of(x: Node) -> tuple[Any, ...]:
    """Those of a constant. It specialises the dimensions behind them, unless it is known how they follow."""
    if isinstance(x.op, SizeTensor):
        return x.op.elements
    elements = x.value().ravel().tolist()
    return tuple(map(unfixed, elements) if x.varies and x.dtype != bool else elements)


def unfixed_constant(x: Node) -> Node:
    """For what NumPy made of specialised sizes. It must not shape kernels, or each size needs new code."""
    if x.dtype.kind not in "iuf" or math.prod(x.shape) > MOST_AXES:
        return x
    return tensor_of([unfixed(number) for number in elements_of(x)], x.shape, x.dtype)
