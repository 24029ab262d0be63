"""Two 1x1 convolutions with nothing between them are one, which is cheaper unless they form a bottleneck.

Conv(x, a) -> Conv(b)   becomes   Conv(x, b @ a)
"""

from lanewise.graph.expression import X, Y
from lanewise.graph.node import Node
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.movement import Reshape
from lanewise.graph.operators.spatial import Conv
from lanewise.graph.traversal import Readers
from lanewise.graph.window import Window
from lanewise.passes.support.rewriting import standing_for
from lanewise.passes.support.weight_only import weight_only_matrix
from lanewise.shapes.sizes import Dim

_POINTWISE = Conv(Window())
_MOST_WORK = 1 << 28  # multiply-adds to work out the new weights, which each load must do


def merge_pointwise(node: Node, op: Conv, readers: Readers) -> Node | None:
    first, weights, bias = node.inputs
    if op != _POINTWISE or first.op != _POINTWISE or readers[first] > 1:
        return None
    x, first_weights, first_bias = first.inputs
    outputs, (middle, depth) = weights.shape[0], first_weights.shape[:2]
    if outputs * depth >= middle * (depth + outputs) or outputs * middle * depth > _MOST_WORK:
        return None
    if weight_only_matrix(op, weights) or weight_only_matrix(op, first_weights):
        return None

    def after_second(constants: Node, columns: Dim) -> Node:
        return MatMul()(Reshape((outputs, middle))(weights), Reshape((middle, columns))(constants))

    merged_weights = Reshape((outputs, depth, 1, 1))(after_second(first_weights, depth))
    merged_bias = Map(X + Y)(Reshape((outputs,))(after_second(first_bias, 1)), bias)
    return standing_for(op(x, merged_weights, merged_bias), first, node)
