"""Normalising the features of each token is a stage on an image, and so chains with the products around it.

Normalise(last axis)   becomes   Transpose -> NormaliseChannels -> Transpose
"""

from lanewise.graph.node import Input, Node
from lanewise.graph.operators.movement import Reshape, Transpose
from lanewise.graph.operators.rowwise import Normalise, NormaliseChannels
from lanewise.graph.traversal import Readers
from lanewise.passes.support.tokens import pixels_as_rows, rows_as_pixels
from lanewise.shapes.sizes import fixed


def normalise_channels(node: Node, op: Normalise, readers: Readers) -> Node | None:
    if len(op.axes) != 1 or 0 in node.shape or fixed(node.shape[op.axes[0]]) is None:
        return None
    (x,), stage = node.inputs, NormaliseChannels(op.epsilon, op.centred)
    if x.rank == 4 and op.axes == (1,):
        return stage(x)
    if op.axes == (x.rank - 1,) and not _ends_in_pixels(x):
        return pixels_as_rows(stage(rows_as_pixels(x)), node.shape)
    return None


def _ends_in_pixels(x: Node) -> bool:
    """Whether the last axis runs across an image, as in a group norm. As channels it would need a copy."""
    source = x.inputs[0] if isinstance(x.op, Reshape) else x
    if isinstance(source.op, Transpose) or (isinstance(source.op, Input) and source is x):
        return False
    return source.rank == 4 and source.shape[2:] != (1, 1)
