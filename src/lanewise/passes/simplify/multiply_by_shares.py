"""A padded average multiplies by the reciprocals of its counts, which is quicker than dividing by them.

Map(x / (rows * columns))   becomes   Map(x * (1 / rows) * (1 / columns))
"""

from lanewise.graph.compositions import OVER_COUNTS
from lanewise.graph.expression import X, Y, Z
from lanewise.graph.node import Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.traversal import Readers

_RECIPROCAL, _TIMES_SHARES = Map(1 / X), Map(X * Y * Z)


def multiply_by_shares(node: Node, op: Map, readers: Readers) -> Node | None:
    if op != OVER_COUNTS:
        return None
    total, rows, columns = node.inputs
    return _TIMES_SHARES(total, _RECIPROCAL(rows), _RECIPROCAL(columns))
