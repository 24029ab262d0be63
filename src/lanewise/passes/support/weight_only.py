"""Finds the integers and the scales behind constant weights, however the file has rearranged them since."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lanewise.graph.expression import IDENTITY, X, Y
from lanewise.graph.node import FLOAT, INT8, UINT8, Array, DType, Node, Operator, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Broadcast, Reshape, Slice, Transpose, broadcast_shapes
from lanewise.graph.operators.quantised import Dequantise, Unpack
from lanewise.graph.operators.spatial import Conv
from lanewise.shapes.sizes import FixedShape, ceil_div, fixed, specialise

_ZERO, _ONE = constant(0, FLOAT), constant(1, FLOAT)
_BLOCK_UNIT = 4  # the fewest lanes of any target. Other blocks would need their scales once for each weight.


class BlockQuantised(NamedTuple):
    """The real values `(values - zero) * scale`. Those two have an element for each block of the values."""

    values: Node  # int8 or uint8
    scale: Node
    zero: Node
    block: FixedShape  # the last along an axis may be cut short
    bits: int  # that the values need
    allows_rounding: bool = False  # see `Dequantise`

    @property
    def lowest(self) -> int:
        """The lowest value of so many bits."""
        return -(1 << self.bits - 1) if self.values.dtype == INT8 else 0

    def unsigned_zero(self, dtype: DType = FLOAT) -> Node:
        """The zero points, counted from `lowest`."""
        return Map(X - self.lowest, dtype)(self.zero)

    def zero_type(self) -> DType | None:
        """The smallest that holds those. None if all are the middle value, as in symmetric quantisation."""
        low, high, are_whole = self.unsigned_zero().fact(_range)
        if low == high == 1 << self.bits - 1:
            return None
        return UINT8 if are_whole and 0 <= low <= high <= 255 else FLOAT

    def moved(self, values: Operator, parameters: Operator, block: FixedShape) -> "BlockQuantised":
        scale, zero = parameters(self.scale), parameters(self.zero)
        return self._replace(values=values(self.values), scale=scale, zero=zero, block=block)


def weight_only_matrix(op: Operator, weights: Node) -> BlockQuantised | None:
    """The weights of a convolution, if it is a matrix product that can keep them quantised."""
    if not isinstance(op, Conv) or op.groups != 1:
        return None
    if any((axis.taps, fixed(axis.before), fixed(axis.after)) != (1, 0, 0) for axis in op.window):
        return None
    found = block_quantised(weights)
    if found and (found.scale.shape[1] == 1 or found.block[1] % _BLOCK_UNIT == 0):
        return found
    return None


def block_quantised(weights: Node) -> BlockQuantised | None:
    if not weights.is_constant or weights.varies or weights.dtype != FLOAT or 0 in weights.shape:
        return None
    moves = []
    while isinstance(weights.op, Reshape | Transpose | Slice):
        moves.append(weights)
        weights = weights.inputs[0]
    found = _dequantised(weights)
    for node in reversed(moves):
        found = found and _moved(found, node)
    return found


def _dequantised(node: Node) -> BlockQuantised | None:
    """By the operator, or spelled out as a cast, a subtraction and a product."""
    scale, zero = _ONE, _ZERO
    if isinstance(node.op, Dequantise):
        values, scale, zero = node.inputs
    else:
        values = node
        if values.op == Map(X * Y):
            scale, values = sorted(values.inputs[:2], key=lambda x: math.prod(specialise(x.shape)))
        if values.op == Map(X - Y):
            values, zero, *_ = values.inputs
    if values.op == Map(IDENTITY):
        values = values.inputs[0]
    if values.dtype not in (INT8, UINT8) or values.shape != node.shape:
        return None
    shape = specialise(values.shape)
    grid = specialise(broadcast_shapes((1,) * len(shape), scale.shape, zero.shape))
    return BlockQuantised(
        values=values,
        scale=Broadcast(grid)(Map(IDENTITY)(scale)),
        zero=Broadcast(grid)(Map(IDENTITY)(zero)),
        block=tuple([extent // count for extent, count in zip(shape, grid, strict=True)]),
        bits=_bits(values),
        allows_rounding=isinstance(node.op, Dequantise) and node.op.allows_rounding,
    )


def _bits(values: Node) -> int:
    source = values
    while isinstance(source.op, Reshape | Transpose | Slice):
        source = source.inputs[0]
    return source.op.bits if isinstance(source.op, Unpack) else source.fact(_bits_in_use)


def _bits_in_use(values: Array) -> int:
    high = int(values.max())
    if values.dtype == INT8:
        high = 2 * max(high, -1 - int(values.min()))
    return next(bits for bits in (2, 4, 8) if high < 1 << bits)


def _range(values: Array) -> tuple[float, float, bool]:
    return float(values.min()), float(values.max()), bool((values == np.rint(values)).all())


def _moved(found: BlockQuantised, node: Node) -> BlockQuantised | None:
    op, block, shape = node.op, found.block, specialise(node.shape)
    if isinstance(op, Transpose):
        return found.moved(op, op, tuple([block[axis] for axis in op.order]))
    if isinstance(op, Slice):
        size, (start, count, step) = block[op.axis], specialise((op.start, op.count, op.step))
        if found.scale.shape[op.axis] == 1:
            return found.moved(op, Slice(op.axis, 0, 1), (*block[: op.axis], count, *block[op.axis + 1 :]))
        if size > 1 and (step != 1 or start % size):
            return None
        return found.moved(op, Slice(op.axis, start // size, ceil_div(count, size), step), block)
    reshaped = _reshaped_block(specialise(found.values.shape), block, shape)
    if reshaped is None:
        return None
    return found.moved(op, Reshape(tuple(map(ceil_div, shape, reshaped))), reshaped)


def _reshaped_block(old: FixedShape, block: FixedShape, new: FixedShape) -> FixedShape | None:
    """Where axes merge or split, each block must be one run of their elements, before and after."""
    result: list[int] = []
    for before, after in _regrouped(old, new):
        sizes = tuple(map(min, block[before], old[before]))
        run = math.prod(sizes)
        split = _block_of_run(run, new[after])
        if split is None or sizes != _block_of_run(run, old[before]):
            return None
        result += split
    return (*result, *new[len(result) :])


def _regrouped(old: FixedShape, new: FixedShape) -> Iterator[tuple[slice, slice]]:
    """The shortest spans of axes with as many elements in both shapes. Last axes of extent 1 may be left."""
    i = j = 0
    for end in range(1, len(old) + 1):
        size = math.prod(old[:end])
        match = next((n for n in range(j, len(new) + 1) if math.prod(new[:n]) == size), None)
        if match is not None:
            yield slice(i, end), slice(j, match)
            i, j = end, match


def _block_of_run(run: int, shape: FixedShape) -> FixedShape | None:
    """The block that holds `run` consecutive elements of this shape, if there is one."""
    block: list[int] = []
    for axis in reversed(range(len(shape))):
        size = min(run, shape[axis])
        is_outermost = math.prod(shape[:axis]) == 1
        if run % size or (shape[axis] % size and not is_outermost):
            return None
        block.insert(0, size)
        run //= size
    return tuple(block)
