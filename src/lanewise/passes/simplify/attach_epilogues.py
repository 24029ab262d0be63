"""An expression rides on the kernel that produces one of its inputs, while the result is in registers.

Conv -> Map(relu(x + residual))   becomes   Fused(Conv, relu(x + residual))
"""

from functools import lru_cache

from lanewise.graph.expression import Expression, argument
from lanewise.graph.node import Node
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.frames import FromFrame
from lanewise.graph.operators.fused import Fused, OverlapAdd, Select
from lanewise.graph.operators.quantised import Integer
from lanewise.graph.operators.rowwise import NormaliseChannels
from lanewise.graph.operators.spatial import PIXEL_TYPES, Conv, ConvTranspose, Pool, Resample
from lanewise.graph.traversal import Readers
from lanewise.passes.support.rewriting import standing_for
from lanewise.shapes.matching import same_shape

# Those with the most arithmetic to hide it come first.
_PRODUCERS = (Conv, ConvTranspose, MatMul, NormaliseChannels, Pool, OverlapAdd, Resample, Select, FromFrame)


def attach_epilogues(node: Node, op: Map, readers: Readers) -> Node | None:
    if not all(x.dtype in PIXEL_TYPES or isinstance(x.op, Integer) for x in (node, *node.inputs)):
        return None
    if op.expression.has_integers:
        return None
    for kind in _PRODUCERS:
        for position, x in enumerate(node.inputs):
            if (
                type(x.op.core) is kind
                and readers[x] <= 1
                and same_shape(x.shape, node.shape)
                and not x.is_constant
            ):
                others = node.inputs[:position] + node.inputs[position + 1 :]
                fused = Fused(
                    x.op, len(x.inputs), _moved_first(op.expression, position, len(node.inputs)), node.dtype
                )
                return standing_for(Node(fused, x.inputs + others, node.shape, node.dtype, ()), x, node)
    return None


@lru_cache(maxsize=256)
def _moved_first(expression: Expression, position: int, count: int) -> Expression:
    return expression.substitute([argument(0 if i == position else i + (i < position)) for i in range(count)])
