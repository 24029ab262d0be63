"""Constants, in the order in which kernels read them. Nothing is computed until a plan is loaded."""

import math
from collections.abc import Callable, Hashable
from functools import partial

from lanewise.graph.node import Array, Node, constant
from lanewise.graph.operators.movement import Reshape
from lanewise.graph.operators.tables import Tabulated, in_blocks
from lanewise.kernels.arguments import Address
from lanewise.kernels.support.image import WeightsArgument
from lanewise.lowering.pieces import in_pieces
from lanewise.lowering.views import Buffer, View, dense_strides
from lanewise.shapes.sizes import Shape, ceil_div


def _constant(key: Hashable, size: int, fill: Callable[[Array], None]) -> Buffer:
    return Buffer("constant", int(size), key=key, fill=fill)


def _elements(node: Node) -> Buffer:
    size = math.prod(node.shape) * node.dtype.itemsize
    if node.varies:
        return Buffer("constant", size, key=node, fill=partial(_copy, node), source=node)
    return _constant(node.key(), size, partial(_copy, node))


def _copy(node: Node, packed: Array) -> None:
    free = packed.view(node.dtype)
    for _, piece in in_pieces(node):
        free[: piece.size].reshape(piece.shape)[...] = piece
        free = free[piece.size :]


def table_address(table: Node) -> Address[int]:
    """Of indices or coordinates."""
    if table.varies:
        return Address(_elements(table), 0)
    array = table.value()
    key = array.dtype, array.tobytes()
    return Address(_constant(key, array.nbytes, partial(_copy, constant(array))), 0)


def tensor_view(node: Node, rank: int, blocked: int | None, block: int, padded: bool = False) -> View:
    """A constant as an operand of a tensor with `rank` axes, padded along that tensor's blocked axis.

    An extent of one there is left to broadcast, unless `padded`.
    """
    shape: Shape = (1,) * (rank - node.rank) + node.shape
    if blocked is None or (shape[blocked] == 1 and not padded):
        return View(_elements(node), shape, dense_strides(shape), node.dtype)
    outer = (*shape[:blocked], ceil_div(shape[blocked], block), *shape[blocked + 1 :])
    buffer = _elements(
        Tabulated(in_blocks, (blocked, block), (*outer, block), node.dtype)(Reshape(shape)(node))
    )
    return View(buffer, shape, dense_strides((*outer, block))[:-1], node.dtype, 0, blocked, block, True)


def per_channel(values: Node, lanes: int) -> WeightsArgument[int]:
    """A bias or a filter for each output channel, with the channels as lanes, padded to whole vectors."""
    view = tensor_view(values, values.rank, 0, lanes, padded=True)
    return WeightsArgument(view.address, vector_stride=view.strides[0] * view.dtype.itemsize, image_stride=0)
