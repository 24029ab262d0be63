"""A window operator between two arrays is cut into bands, each a smaller one with its own padding.

ToLayout(Conv(x))   becomes   Concat(ToLayout(Conv(Slice(x))), ToLayout(Conv(Slice(x))), ...)

Not every kernel can share a chain with the conversions around it. Band by band, what lies between them stays
in cache all the same. No bit of the result changes.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from lanewise.graph.node import Graph, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.arrays import FromLayout, ToLayout
from lanewise.graph.operators.movement import Concat, Slice
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool, Sliding
from lanewise.shapes.sizes import Dim, ceil_div, fixed, holds_sizes, larger, smaller, unfixed


def lone_window(graph: Graph) -> Node | None:
    """The window operator, if the graph is FromLayout, that, perhaps a Map with constants, and ToLayout."""
    if len(graph.outputs) != 1 or type(graph.outputs[0].op) is not ToLayout:
        return None
    node = graph.outputs[0].inputs[0]
    if isinstance(node.op, Map) and all(x.is_constant and x.rank <= 2 for x in node.inputs[1:]):
        node = node.inputs[0]
    if isinstance(node.op, ConvTranspose) and not holds_sizes(node.op.window.rows):
        return None  # `fill_lanes` could rewrite the whole but not the bands, which would round differently
    return node if isinstance(node.op, Sliding) and isinstance(node.inputs[0].op, FromLayout) else None


def in_bands(graph: Graph, window: Node, count: int, tile: int) -> Graph:
    """`count` is a power of two. The batch is divided first, as no row is then read twice.

    Each band starts at a multiple of `tile` rows, so that Winograd's method rounds as it does without bands.
    """
    (stored,), (x, *weights), runs = graph.outputs, window.inputs, 1
    assert isinstance(stored.op, ToLayout)
    last, axes = stored.inputs[0], stored.op.layout.axes
    while runs < count and 2 * runs <= x.shape[0]:
        runs *= 2

    def computed(images: Node) -> Iterator[Node]:
        for rows, op, first in _bands(window, count // runs, tile):
            y = op(rows(images), *weights)
            if last is not window:
                y = last.op(y, *[_rows_of(table, first, y.shape[2]) for table in last.inputs[1:]])
            yield stored.op(y)

    ends = pairwise([x.shape[0] * run // runs for run in range(runs + 1)])
    batches = [Slice(0, first, unfixed(end - first))(x) for first, end in ends]
    joined = Concat(axes.index("N"))(*[Concat(axes.index("H"))(*computed(images)) for images in batches])
    return Graph(graph.inputs, (joined,))


def _rows_of(table: Node, first: Dim, count: Dim) -> Node:
    return table if table.rank < 2 or fixed(table.shape[0]) == 1 else Slice(0, first, count)(table)


def _bands(node: Node, count: int, tile: int) -> Iterator[tuple[Slice, Sliding, Dim]]:
    """Up to `count` of them: the rows that each reads, its operator, and the first row that it writes."""
    op, inputs, outputs = node.op, node.inputs[0].shape[2], node.shape[2]
    assert isinstance(op, Conv | ConvTranspose | Pool)
    axis, transposed = op.window.rows, isinstance(op, ConvTranspose)
    stride, before, span = axis.stride, axis.before, axis.span

    def reach(first: Dim, end: Dim) -> tuple[Dim, Dim]:
        if transposed:
            return (first + before - span + 1) // stride, ceil_div(end + before, stride)
        return first * stride - before, (end - 1) * stride - before + span

    unit = stride if transposed else tile  # a stride gives all bands the same phases
    cuts: list[Dim] = [0]
    for cut in [outputs * i // count // unit * unit for i in range(1, count)]:
        if cut > cuts[-1] and reach(0, cut)[1] > 0 and reach(cut, outputs)[0] < inputs:
            cuts.append(cut)
    for first, end in pairwise([*cuts, outputs]):
        low, high = reach(first, end)
        top = larger(low, 0) if first else 0
        bottom = inputs if end == outputs else smaller(high, inputs)
        if transposed:
            pads = first + before - top * stride, (bottom - 1) * stride + span - before - end
        else:
            pads = top - low, axis.after if end == outputs else high - bottom
        if transposed or holds_sizes(axis) or before or axis.after:
            pads = unfixed(pads[0]), unfixed(pads[1])  # so that bands share their code
        else:
            pads = 0, 0
        window = op.window._replace(rows=axis._replace(before=pads[0], after=pads[1]))
        yield Slice(2, top, unfixed(bottom - top)), replace(op, window=window), first
