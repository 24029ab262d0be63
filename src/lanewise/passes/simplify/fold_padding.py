"""Zeros padded around an image become the padding of the window that reads it.

Pad -> Conv   becomes   Conv.   Not so for a maximum, which padded zeros can win.
"""

from dataclasses import replace

from lanewise.graph.node import Node
from lanewise.graph.operators.movement import Pad
from lanewise.graph.operators.spatial import Conv, Pool
from lanewise.graph.traversal import Readers
from lanewise.graph.window import Window, WindowAxis
from lanewise.passes.support.rewriting import standing_for
from lanewise.shapes.sizes import Dim


def fold_padding(node: Node, op: Conv | Pool, readers: Readers) -> Node | None:
    if isinstance(op, Pool) and op.kind == "max":
        return None
    padded, *rest = node.inputs
    pad = padded.op
    if not isinstance(pad, Pad) or pad.fill != 0 or pad.widths[:2] != ((0, 0), (0, 0)):
        return None
    if 0 in padded.inputs[0].shape:
        return None

    def widened(axis: WindowAxis, widths: tuple[Dim, Dim]) -> WindowAxis:
        return axis._replace(before=axis.before + widths[0], after=axis.after + widths[1])

    window = Window(widened(op.window.rows, pad.widths[2]), widened(op.window.columns, pad.widths[3]))
    return standing_for(replace(op, window=window)(padded.inputs[0], *rest), node, padded)
