"""Convolution fills lanes with output channels, so one with very few is rewritten to have more.

ConvTranspose(4x4, stride 2, 1 output)   becomes   Conv(2x2, 4 outputs) -> depth to space -> crop
ConvTranspose(3x3, stride 2, 1 output)   becomes   Conv(1x1, 9 outputs) -> OverlapAdd -> the same two
Conv(5x5, 1 output)                      becomes   depthwise Conv(5x5) -> sum of the channels
"""

import itertools
import math
from collections.abc import Iterator

from lanewise.graph.compositions import filled
from lanewise.graph.expression import X, Y
from lanewise.graph.node import Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.fused import MOST_PICKS, OverlapAdd, Pick
from lanewise.graph.operators.movement import Broadcast, Gather, Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.graph.traversal import Readers
from lanewise.graph.window import Window, WindowAxis
from lanewise.shapes.sizes import ceil_div, fixed, round_up, specialise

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
    per_channel = Conv(op.window, specialise(depth))(x, filters, filled((depth,), 0))
    return Conv(Window())(per_channel, filled((1, depth, 1, 1), 1), bias)


def _phases_as_channels(node: Node, op: ConvTranspose) -> Node | None:
    """Each pixel of an inner image holds a cell of the output, one stride high and wide."""
    x, weights, bias = node.inputs
    _, outputs, *taps = weights.shape
    whole = [round_up(window_axis.taps, window_axis.stride) for window_axis in op.window]
    if outputs * math.prod(whole) > 2 * FEW_OUTPUTS * math.prod(taps) or not all(map(_is_plain, op.window)):
        return None
    window = Window(*map(_over_cells, op.window))
    cell = [window_axis.stride for window_axis in op.window]
    if whole != taps and outputs * math.prod(whole) > MOST_PICKS:
        return None
    by_phase = Broadcast((outputs, math.prod(cell)))(Reshape((outputs, 1))(bias))
    biases = Reshape((outputs * math.prod(cell),))(by_phase)
    cells = (_convolved if whole == taps else _overlapped)(x, weights, biases, window, cell)
    batch, _, height, width = cells.shape
    spread = Transpose((0, 1, 4, 2, 5, 3))(Reshape((batch, outputs, *cell, height, width))(cells))
    result = Reshape((batch, outputs, height * cell[0], width * cell[1]))(spread)
    for axis, (window_axis, kept) in enumerate(zip(op.window, window, strict=True), 2):
        start = window_axis.before - (kept.taps - 1 - kept.before) * window_axis.stride
        if start or (kept.after + 1) * window_axis.stride > window_axis.taps - window_axis.after:
            result = Slice(axis, start, node.shape[axis])(result)
    return result


def _convolved(x: Node, weights: Node, biases: Node, window: Window, cell: list[int]) -> Node:
    """For a filter that is a whole number of cells."""
    (depth, outputs), reach = weights.shape[:2], [window_axis.taps for window_axis in window]
    filters = Reshape((depth, outputs, reach[0], cell[0], reach[1], cell[1]))(weights)
    filters = Reshape((*biases.shape, depth, *reach))(Transpose((1, 3, 5, 0, 2, 4))(filters))
    for axis, count in enumerate(reach, 2):
        filters = Slice(axis, count - 1, count, -1)(filters)
    return Conv(window)(x, filters, biases)


def _overlapped(x: Node, weights: Node, biases: Node, window: Window, cell: list[int]) -> Node:
    """For any other filter. Filled up with zeros, it would carry NaN to pixels that it does not cover.

    So each tap becomes a channel. Each cell of the filter is then shifted to where it lands, and added.
    """
    depth, outputs, rows, columns = specialise(weights.shape)

    def taps_in(down: int, right: int) -> Iterator[int | None]:
        """The number of the tap for each phase of that cell of the filter, if it has one."""
        for output, row, column in itertools.product(range(outputs), range(cell[0]), range(cell[1])):
            row, column = down * cell[0] + row, right * cell[1] + column
            yield (output * rows + row) * columns + column if row < rows and column < columns else None

    places = itertools.product(range(window.rows.taps), range(window.columns.taps))
    cells = [list(taps_in(*place)) for place in places]
    # The taps of a cell lie side by side, so that few shuffles gather them.
    order = tuple([tap for taps in cells for tap in taps if tap is not None])
    by_tap = Transpose((1, 0, 2, 3))(Reshape((depth, len(order), 1, 1))(weights))
    padding = Window(*[axis._replace(taps=1) for axis in window])
    spread = Conv(padding)(x, Gather(0, order, len(order))(by_tap), filled((len(order),), 0))

    channels = {tap: channel for channel, tap in enumerate(order)}
    picks = [
        tuple([None if tap is None else Pick(0, channels[tap]) for tap in taps]) for taps in reversed(cells)
    ]
    total = OverlapAdd((window.rows.taps, window.columns.taps), tuple(picks))(spread)
    return Map(X + Y)(total, Reshape((*biases.shape, 1, 1))(biases))


def _is_plain(axis: WindowAxis) -> bool:
    return axis.dilation == 1 and None not in (fixed(axis.before), fixed(axis.after)) and axis.before >= 0


def _over_cells(axis: WindowAxis) -> WindowAxis:
    """With only as much padding as gives the cells that are not cropped away."""
    taps = ceil_div(axis.taps, axis.stride)
    before = taps - 1 - axis.before // axis.stride
    after = ceil_div(axis.taps - axis.after, axis.stride) - 1
    return WindowAxis(taps, before=max(before, 0), after=max(after, 0))
