"""Constants that depend on the dimensions. A template works them out again for each new shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.graph.node import Array, DType, Node, Operator, constant
from lanewise.shapes.sizes import Shape, holds_sizes, unfixed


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
        return np.array(self.elements, self.element).reshape(self.extents)


@dataclass(frozen=True)
class Tabulated(Operator):
    """`function` of the inputs' arrays and then `arguments`. The cache stores the function by its name."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    extents: Shape
    element: DType

    def shape(self, *inputs: Node) -> Shape:
        return self.extents

    def dtype(self, *inputs: Node) -> DType:
        return self.element

    def evaluate(self, *inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.function(*inputs, *self.arguments), self.element).reshape(self.extents)


def folded(node: Node) -> Node:
    """A constant's value at once, unless it depends on the dimensions."""
    return node if node.varies else constant(node.value())


def tensor_of(elements: Sequence[Any], shape: Shape, dtype: DType) -> Node:
    op = SizeTensor(tuple(elements), shape, dtype)
    return op() if holds_sizes(op) else constant(op.evaluate())


def size_constant(sizes: Sequence[int]) -> Node:
    return tensor_of(sizes, (len(sizes),), np.dtype(np.int64))


def elements_of(x: Node) -> tuple[Any, ...]:
    """Those of a constant. Where it is not known how they follow from the dimensions, that pins those."""
    if isinstance(x.op, SizeTensor):
        return x.op.elements
    elements = x.value().ravel().tolist()
    return tuple(map(unfixed, elements) if x.varies and x.dtype != bool else elements)


def ramp(first: float, step: float, count: int) -> Array:
    return first + np.arange(count) * step


def in_blocks(array: Array, axis: int, block: int) -> Array:
    """The axis padded and cut into blocks, whose lanes become the last axis."""
    if spare := -array.shape[axis] % block:
        zeros = np.zeros(
            [spare if i == axis else extent for i, extent in enumerate(array.shape)], array.dtype
        )
        array = np.concatenate([array, zeros], axis)
    split = array.reshape(*array.shape[:axis], array.shape[axis] // block, block, *array.shape[axis + 1 :])
    return np.moveaxis(split, axis + 1, -1)
