"""A 1x1 convolution commutes with resizing, and is cheaper on the smaller image.

Resample -> Conv                 becomes   Conv -> Resample
Concat(Resample(a), b) -> Conv   becomes   Resample(Conv(a)) + Conv(b)
"""

import math

from lanewise.graph.compositions import filled
from lanewise.graph.expression import X, Y
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Concat, Slice
from lanewise.graph.operators.spatial import Conv, Resample
from lanewise.graph.traversal import Readers
from lanewise.graph.window import Window
from lanewise.passes.support.rewriting import standing_for
from lanewise.shapes.sizes import fixed, specialise

_POINTWISE = Conv(Window())
_MOST_PARTS = 8
_LEAST_DEPTH = 16  # fewer input channels save less than resizing the outputs costs


def convolve_before_upsampling(node: Node, op: Conv, readers: Readers) -> Node | None:
    if not isinstance(node.inputs[0].op, Resample | Concat) or op != _POINTWISE:
        return None
    x, weights, bias = node.inputs
    parts = x.inputs if isinstance(x.op, Concat) and x.op.axis == 1 else (x,)
    chosen = next((i for i in (0, len(parts) - 1) if _enlarges(parts[i])), None)
    if chosen is None:
        return None
    resized, rest = parts[chosen], parts[:chosen] + parts[chosen + 1 :]
    small, *places = resized.inputs
    depth, others = specialise(small.shape[1]), weights.shape[1] - specialise(small.shape[1])
    early = _POINTWISE(small, Slice(1, others if chosen else 0, depth)(weights), bias)
    if not rest or tuple(map(fixed, small.shape[2:])) != (1, 1):  # one pixel broadcasts by itself
        early = standing_for(resized.op(early, *places), resized)
    if not rest:
        return early
    remaining = Concat(1)(*rest) if len(rest) > 1 else rest[0]
    late_weights = Slice(1, 0 if chosen else depth, others)(weights)
    late = _POINTWISE(remaining, late_weights, filled(bias.shape, 0))
    if len(rest) < _MOST_PARTS:
        late = convolve_before_upsampling(late, op, readers) or late
    return Map(X + Y)(late, early)


def _enlarges(node: Node) -> bool:
    if not isinstance(node.op, Resample) or node.is_constant or node.shape[1] < _LEAST_DEPTH:
        return False
    small = node.inputs[0]
    return small.dtype == FLOAT and math.prod(node.shape[2:]) >= 2 * math.prod(small.shape[2:])
