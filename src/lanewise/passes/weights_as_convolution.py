"""Multiplying by a constant matrix is a 1x1 convolution, and so gets its folding and its epilogue.

MatMul(x, weights)   becomes   Transpose -> Conv -> Transpose
"""

import math

from lanewise.graph.compositions import filled
from lanewise.graph.node import Node
from lanewise.graph.operators.arithmetic import MatMul
from lanewise.graph.operators.movement import Reshape, Transpose
from lanewise.graph.operators.spatial import Conv
from lanewise.graph.traversal import Readers
from lanewise.graph.window import Window
from lanewise.passes.tokens import pixels_as_rows, rows_as_pixels


def weights_as_convolution(node: Node, op: MatMul, readers: Readers) -> Node | None:
    if 0 in node.shape:
        return None
    x, weights = node.inputs
    depth, outputs = weights.shape[-2:]
    if not weights.is_constant or math.prod(weights.shape[:-2]) != 1:
        return None
    filters = Transpose((1, 0, 2, 3))(Reshape((depth, outputs, 1, 1))(weights))
    product = Conv(Window())(rows_as_pixels(x), filters, filled((outputs,), 0))
    return pixels_as_rows(product, node.shape)
