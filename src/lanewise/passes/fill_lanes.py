"""Convolution fills lanes with output channels, so one with very few is rewritten to have more.

ConvTranspose(2x2, stride 2, 1 output)   becomes   Conv(1x1, 4 outputs) -> depth to space
Conv(5x5, 1 output)                      becomes   depthwise Conv(5x5) -> sum of the channels
"""

from lanewise.graph.compositions import filled
from lanewise.graph.node import Node
from lanewise.graph.operators.movement import Broadcast, Reshape, Transpose
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.graph.traversal import Readers
from lanewise.graph.window import Slide, Window

_FEW = 4


def fill_lanes(node: Node, op: Conv | ConvTranspose, readers: Readers) -> Node | None:
    if op.groups != 1 or node.shape[1] > _FEW:
        return None
    x, weights, bias = node.inputs
    depth, outputs, rows, columns = int(x.shape[1]), node.shape[1], *weights.shape[2:]
    if rows * columns == 1:
        return None
    if isinstance(op, Conv):
        if outputs > 1 or depth <= _FEW:
            return None
        filters = Reshape((depth, 1, rows, columns))(weights)
        per_channel = Conv(op.window, depth)(x, filters, filled((depth,), 0))
        return Conv(Window())(per_channel, filled((1, depth, 1, 1), 1), bias)
    if op.window != Window(Slide(rows, rows), Slide(columns, columns)):
        return None
    batch, _, height, width = x.shape
    phases = outputs * rows * columns
    filters = Reshape((phases, depth, 1, 1))(Transpose((1, 2, 3, 0))(weights))
    biases = Reshape((phases,))(Broadcast((outputs, rows * columns))(Reshape((outputs, 1))(bias)))
    stacked = Reshape((batch, outputs, rows, columns, height, width))(Conv(Window())(x, filters, biases))
    return Reshape(node.shape)(Transpose((0, 1, 4, 2, 5, 3))(stacked))
