"""What no product took becomes elementwise work, which merges and fuses like any other.

Dequantise(q)   becomes   Map((q - zero) * scale)

The product is strict, so that a sum of two rounds alike with and without a fused multiply-add.
"""

from lanewise.graph.expression import X, Y, Z, call
from lanewise.graph.node import Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.quantised import Dequantise
from lanewise.graph.traversal import Readers
from lanewise.passes.quantised.parameters import is_single, number, same
from lanewise.passes.quantised.store_quantised import ADD_ZERO

_SCALED, SHIFTED = Map(call("strict_mul", X, Y)), Map(call("strict_mul", call("strict_sub", X, Z), Y))


def expand_dequantise(node: Node, op: Dequantise, readers: Readers) -> Node:
    quantised, scale, zero = node.inputs
    if isinstance(quantised.op, Map) and quantised.op.expression == ADD_ZERO and readers[quantised] <= 1:
        centred, added = quantised.inputs
        if is_single(zero) and is_single(added) and same(zero, added) and _is_rounding(centred):
            return _SCALED(centred, scale)
    if is_single(zero) and zero.rank <= quantised.rank and number(zero) == 0:
        return _SCALED(quantised, scale)
    return SHIFTED(quantised, scale, zero)


def _is_rounding(x: Node) -> bool:
    return isinstance(x.op, Map) and x.op.expression.function == "saturate"
