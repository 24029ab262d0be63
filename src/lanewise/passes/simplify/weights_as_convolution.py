"""Multiplying by a constant matrix is a 1x1 convolution, and so gets its folding and its epilogue.

MatMul(x, weights)   becomes   Transpose -> Conv -> Transpose
"""

import math

from lanewise.graph.compositions import filled
from lanewise.graph.expression import X
from lanewise.graph.node import INT16, Node
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.movement import Reshape, Transpose
from lanewise.graph.operators.quantised import Integer
from lanewise.graph.operators.spatial import Conv
from lanewise.graph.traversal import Readers
from lanewise.graph.window import Window
from lanewise.passes.support.movement import transposed
from lanewise.passes.support.tokens import pixels_as_rows, rows_as_pixels
from lanewise.passes.support.weight_only import block_quantised


def weights_as_convolution(node: Node, op: MatMul | Integer, readers: Readers) -> Node | None:
    if 0 in node.shape or not isinstance(op.core, MatMul):
        return None
    x, weights = node.inputs
    if x.rank == 2 and block_quantised(x) and isinstance(op, MatMul):  # only a convolution keeps it quantised
        swap = (*range(node.rank - 2), node.rank - 1, node.rank - 2)
        swapped = op(transposed(weights, swap), transposed(x, (1, 0)))
        return transposed(_as_convolution(swapped, op) or swapped, swap)
    return _as_convolution(node, op)


def _as_convolution(node: Node, op: MatMul | Integer) -> Node | None:
    x, weights = node.inputs
    depth, outputs = weights.shape[-2:]
    if not weights.is_constant or weights.varies or math.prod(weights.shape[:-2]) != 1:
        return None
    filters = Transpose((1, 0, 2, 3))(Reshape((depth, outputs, 1, 1))(weights))
    image, bias = rows_as_pixels(x), filled((outputs,), 0, node.dtype)
    if isinstance(op, Integer):
        product = Integer(Conv(Window()))(image, Map(X, INT16)(filters), bias, filled((), 0))
    else:
        product = Conv(Window())(image, filters, bias)
    return pixels_as_rows(product, node.shape)
