"""A large pooling window goes along rows and then along columns, so that its cost is not its area.

Pool(9x9)   becomes   Pool(1x9) -> Pool(9x1),   and one that covers the image becomes a Reduce
"""

from lanewise.graph.node import Node
from lanewise.graph.operators.arithmetic import Reduce
from lanewise.graph.operators.spatial import Pool
from lanewise.graph.traversal import Readers
from lanewise.graph.window import Window, WindowAxis
from lanewise.shapes.sizes import fixed

_PASS_COST = 6  # of storing and reloading a pixel, in taps


def separate_pools(node: Node, op: Pool, readers: Readers) -> Node | None:
    kind, rows, columns = op.kind, op.window.rows, op.window.columns
    (x,) = node.inputs
    axes = zip((rows, columns), x.shape[2:], node.shape[2:], strict=True)
    if all(
        axis.span == axis.taps == fixed(size) and out == 1 and not axis.before for axis, size, out in axes
    ):
        return Reduce(kind, (2, 3))(x)
    if rows.taps * columns.taps <= (columns.taps + _PASS_COST) * rows.stride + rows.taps:
        return None
    return Pool(kind, Window(rows, WindowAxis()))(Pool(kind, Window(WindowAxis(), columns))(x))
