"""A scale and shift per channel, such as a batch norm, goes into the weights of the convolution before it.

Conv(x, w, b) -> Map(y * s + t)   becomes   Conv(x, w * s, b * s + t)
"""

from functools import lru_cache

import numpy as np

from lanewise.graph.expression import IDENTITY, Expression, argument
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Reshape
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.graph.traversal import Readers
from lanewise.passes.support.hand_made import has_exact_sums
from lanewise.passes.support.rewriting import standing_for
from lanewise.passes.support.weight_only import weight_only_matrix
from lanewise.shapes.sizes import Dim

# A larger scale makes a mask, and could overflow in the weights or magnify their rounding.
_LARGEST_SCALE = 2.0**16


def fold_scales(node: Node, op: Map, readers: Readers) -> Node | None:
    if node.dtype != FLOAT or any(x.varies for x in node.inputs):
        return None
    computed = [i for i, x in enumerate(node.inputs) if not x.is_constant]
    conv = node.inputs[computed[0]]
    if len(computed) > 1 or not isinstance(conv.op, Conv | ConvTranspose) or readers[conv] > 1:
        return None
    linear = _linear_part(op.expression, argument(computed[0]))
    if linear is None or conv.shape != node.shape:
        return None
    if linear.function != "argument" and weight_only_matrix(conv.op, conv.inputs[1]):
        return None
    shapes = [(1, 1, 1, 1, *x.shape)[-4:] for x in node.inputs if x is not conv]
    if any(shape not in ((1, 1, 1, 1), (1, conv.shape[1], 1, 1)) for shape in shapes):
        return None
    scales = linear.evaluate([np.float32(1) if x is conv else x.value().ravel() for x in node.inputs])
    if not np.all(np.abs(scales) < _LARGEST_SCALE) or has_exact_sums(conv.inputs[1]):
        return None

    def applied(expression: Expression, tensor: Node, *per_channel: Dim) -> Node:
        scalar = (1,) * len(per_channel)
        return Map(expression)(
            *[
                tensor if x is conv else Reshape(scalar if max(x.shape, default=1) == 1 else per_channel)(x)
                for x in node.inputs
            ]
        )

    x, weights, bias = conv.inputs
    channels, groups = conv.shape[1], conv.op.groups
    if linear.function != "argument":
        if isinstance(conv.op, Conv):
            weights = applied(linear, weights, channels, 1, 1, 1)
        else:
            grouped = Reshape((groups, weights.shape[0] // groups, *weights.shape[1:]))(weights)
            weights = Reshape(weights.shape)(applied(linear, grouped, groups, 1, channels // groups, 1, 1))
    return standing_for(conv.op(x, weights, applied(op.expression, bias, channels)), conv, node)


@lru_cache(maxsize=256)
def _linear_part(term: Expression, variable: Expression = IDENTITY) -> Expression | None:
    """a * variable, if `term` is a * variable + b and names the variable once."""
    if term == variable:
        return term
    holders = [i for i, operand in enumerate(term.operands) if variable in operand.terms()]
    inner = _linear_part(term.operands[holders[0]], variable) if len(holders) == 1 else None
    if inner is None:
        return None
    match term.function, holders[0]:
        case ("add", _) | ("sub", 0):
            return inner
        case ("neg", _) | ("sub", 1):
            return -inner
        case "mul", side:
            return inner * term.operands[1 - side]
        case "div", 0:
            return inner / term.operands[1]
    return None
