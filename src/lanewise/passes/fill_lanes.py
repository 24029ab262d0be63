"""Convolution fills lanes with output channels, so one with very few is rewritten to have more.

ConvTranspose(4x4, stride 2, 1 output)   becomes   Conv(2x2, 4 outputs) -> depth to space -> crop
Conv(5x5, 1 output)                      becomes   depthwise Conv(5x5) -> sum of the channels
"""

import math

from lanewise.graph.compositions import filled
from lanewise.graph.node import Node
from lanewise.graph.operators.movement import Broadcast, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.graph.sizes import ceil_div, fixed, round_up
from lanewise.graph.traversal import Readers
from lanewise.graph.window import Slide, Window

FEW_OUTPUTS = 4


def fill_lanes(node: Node, op: Conv | ConvTranspose, readers: Readers) -> Node | None:
    taps = op.window.rows.taps * op.window.columns.taps
    if op.groups != 1 or node.shape[1] > FEW_OUTPUTS or taps == 1:
        return None
    return _channels_apart(node, op) if isinstance(op, Conv) else _phases_as_channels(node, op)


def _channels_apart(node: Node, op: Conv) -> Node | None:
    x, weights, bias = node.inputs
    outputs, depth, rows, columns = weights.shape
    if outputs > 1 or depth <= FEW_OUTPUTS:
        return None
    filters = Reshape((depth, 1, rows, columns))(weights)
    per_channel = Conv(op.window, depth)(x, filters, filled((depth,), 0))
    return Conv(Window())(per_channel, filled((1, depth, 1, 1), 1), bias)


def _phases_as_channels(node: Node, op: ConvTranspose) -> Node | None:
    """Each pixel of the convolution holds a cell of the output, one stride high and wide."""
    x, weights, bias = node.inputs
    depth, outputs, *taps = weights.shape
    whole = [round_up(slide.taps, slide.stride) for slide in op.window]  # filled up with zeros
    if outputs * math.prod(whole) > 2 * FEW_OUTPUTS * math.prod(taps) or not all(map(_is_plain, op.window)):
        return None
    window = Window(*map(_over_cells, op.window))
    cell, reach = [slide.stride for slide in op.window], [slide.taps for slide in window]
    phases = outputs * math.prod(cell)

    filters = Pad(((0, 0), (0, 0), (0, whole[0] - taps[0]), (0, whole[1] - taps[1])))(weights)
    filters = Reshape((depth, outputs, reach[0], cell[0], reach[1], cell[1]))(filters)
    filters = Reshape((phases, depth, *reach))(Transpose((1, 3, 5, 0, 2, 4))(filters))
    for axis, count in enumerate(reach, 2):
        filters = Slice(axis, count - 1, count, -1)(filters)
    biases = Reshape((phases,))(Broadcast((outputs, math.prod(cell)))(Reshape((outputs, 1))(bias)))

    cells = Conv(window)(x, filters, biases)
    batch, _, height, width = cells.shape
    spread = Transpose((0, 1, 4, 2, 5, 3))(Reshape((batch, outputs, *cell, height, width))(cells))
    result = Reshape((batch, outputs, height * cell[0], width * cell[1]))(spread)
    for axis, (slide, kept) in enumerate(zip(op.window, window, strict=True), 2):
        start = slide.before - (kept.taps - 1 - kept.before) * slide.stride
        if start or (kept.after + 1) * slide.stride > slide.taps - slide.after:
            result = Slice(axis, start, node.shape[axis])(result)
    return result


def _is_plain(slide: Slide) -> bool:
    return slide.dilation == 1 and None not in (fixed(slide.before), fixed(slide.after)) and slide.before >= 0


def _over_cells(slide: Slide) -> Slide:
    """With only as much padding as gives the cells that are not cropped away."""
    taps = ceil_div(slide.taps, slide.stride)
    before = taps - 1 - slide.before // slide.stride
    after = ceil_div(slide.taps - slide.after, slide.stride) - 1
    return Slide(taps, before=max(before, 0), after=max(after, 0))
