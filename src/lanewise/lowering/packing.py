"""Constants, in the order in which kernels read them. Nothing is computed until a plan is loaded."""

import math
from collections.abc import Iterator
from functools import partial

from lanewise.graph.compositions import padded_to
from lanewise.graph.node import Array, Node, constant
from lanewise.graph.operators.movement import Reshape, Transpose
from lanewise.kernels.arguments import Address
from lanewise.kernels.support.image import WeightsArgument
from lanewise.lowering.pieces import in_pieces
from lanewise.lowering.views import Buffer, PackedPiece, View, dense_strides
from lanewise.shapes.sizes import Dim, Shape, round_up, specialise


def _elements(node: Node) -> Buffer:
    size = specialise(math.prod(node.shape) * node.dtype.itemsize)
    pieces = None if node.varies else partial(_as_one_piece, node)
    return Buffer("constant", size, key=node.key(), fill=partial(_copy, node), pieces=pieces)


def _as_one_piece(node: Node) -> Iterator[tuple[PackedPiece, Node]]:
    shape = specialise(node.shape)
    strides = tuple([stride * node.dtype.itemsize for stride in specialise(dense_strides(shape))])
    yield PackedPiece(0, shape, strides, node.dtype), node


def _copy(node: Node, packed: Array) -> None:
    free = packed.view(node.dtype)
    for _, piece in in_pieces(node):
        free[: piece.size].reshape(piece.shape)[...] = piece
        free = free[piece.size :]


def table_address(indices: Array) -> Address[Dim]:
    return Address(_elements(constant(indices)), 0)


def _in_blocks(x: Node, axis: int, block: int) -> Node:
    """The axis padded and cut into blocks, whose lanes become the last axis."""
    x = padded_to(x, axis, round_up(x.shape[axis], block))
    split = Reshape((*x.shape[:axis], x.shape[axis] // block, block, *x.shape[axis + 1 :]))(x)
    return Transpose((*range(axis + 1), *range(axis + 2, split.rank), axis + 1))(split)


def tensor_view(node: Node, rank: int, blocked: int | None, block: int, padded: bool = False) -> View:
    """A constant as an operand of a tensor with `rank` axes, padded along that tensor's blocked axis.

    An extent of one there is left to broadcast, unless `padded`.
    """
    shape: Shape = (1,) * (rank - node.rank) + node.shape
    if blocked is None or (shape[blocked] == 1 and not padded):
        return View(_elements(node), shape, dense_strides(shape), node.dtype)
    blocks = _in_blocks(Reshape(shape)(node), blocked, block)
    strides = dense_strides(blocks.shape)[:-1]
    return View(_elements(blocks), shape, strides, node.dtype, 0, blocked, block, True)


def per_channel(values: Node, lanes: int) -> WeightsArgument[Dim]:
    """A bias or a filter for each output channel, with the channels as lanes, padded to whole vectors."""
    view = tensor_view(values, values.rank, 0, lanes, padded=True)
    return WeightsArgument(view.address, vector_stride=view.strides[0] * view.dtype.itemsize, image_stride=0)
