"""Constants, in the order in which kernels read them. Nothing is computed until a plan is loaded."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

import numpy as np

from lanewise.graph.node import Array, Node, Operator, constant
from lanewise.graph.operators.movement import Reshape
from lanewise.kernels.arguments import Address
from lanewise.kernels.support.image import WeightsArgument
from lanewise.lowering.pieces import in_pieces
from lanewise.lowering.views import Buffer, View, dense_strides
from lanewise.shapes.sizes import Dim, Shape, ceil_div, specialise


def _constant(key: Hashable, size: Dim, fill: Callable[[Array], None]) -> Buffer:
    return Buffer("constant", specialise(size), key=key, fill=fill)


def _elements(node: Node) -> Buffer:
    return _constant(node.key(), math.prod(node.shape) * node.dtype.itemsize, partial(_copy, node))


def _copy(node: Node, packed: Array) -> None:
    free = packed.view(node.dtype)
    for _, piece in in_pieces(node):
        free[: piece.size].reshape(piece.shape)[...] = piece
        free = free[piece.size :]


def table_address(indices: Array) -> Address[Dim]:
    return Address(_elements(constant(indices)), 0)


@dataclass(frozen=True)
class _InBlocks(Operator):
    """The axis padded and cut into blocks, whose lanes become the last axis."""

    axis: int
    block: int

    def shape(self, *inputs: Node) -> Shape:
        shape, axis = inputs[0].shape, self.axis
        return *shape[:axis], ceil_div(shape[axis], self.block), *shape[axis + 1 :], self.block

    def evaluate(self, *inputs: Array) -> Array:
        array, axis = inputs[0], self.axis
        if spare := -array.shape[axis] % self.block:
            array = np.pad(array, [(0, spare * (i == axis)) for i in range(array.ndim)])
        split = (*array.shape[:axis], array.shape[axis] // self.block, self.block, *array.shape[axis + 1 :])
        return np.moveaxis(array.reshape(split), axis + 1, -1)


def tensor_view(node: Node, rank: int, blocked: int | None, block: int, padded: bool = False) -> View:
    """A constant as an operand of a tensor with `rank` axes, padded along that tensor's blocked axis.

    An extent of one there is left to broadcast, unless `padded`.
    """
    shape: Shape = (1,) * (rank - node.rank) + node.shape
    if blocked is None or (shape[blocked] == 1 and not padded):
        return View(_elements(node), shape, dense_strides(shape), node.dtype)
    blocks = _InBlocks(blocked, block)(Reshape(shape)(node))
    strides = dense_strides(blocks.shape)[:-1]
    return View(_elements(blocks), shape, strides, node.dtype, 0, blocked, block, True)


def per_channel(values: Node, lanes: int) -> WeightsArgument[Dim]:
    """A bias or a filter for each output channel, with the channels as lanes, padded to whole vectors."""
    view = tensor_view(values, values.rank, 0, lanes, padded=True)
    return WeightsArgument(view.address, vector_stride=view.strides[0] * view.dtype.itemsize, image_stride=0)
