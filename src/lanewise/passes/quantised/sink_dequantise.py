"""Operators that only move, pick or add up values do so while those are quantised, for the next product.

Dequantise -> MaxPool -> Slice   becomes   MaxPool -> Slice -> Dequantise
"""

import math
from dataclasses import replace

from lanewise.graph.expression import IDENTITY, X, Y
from lanewise.graph.node import FLOAT, INT32, Node, Operator, constant
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Pad
from lanewise.graph.operators.quantised import Dequantise
from lanewise.graph.operators.spatial import Pool, Resample
from lanewise.graph.traversal import Readers
from lanewise.passes.quantised.parameters import ZERO, Quantised, number, same
from lanewise.passes.quantised.store_quantised import SUBTRACT
from lanewise.passes.support.rewriting import standing_for
from lanewise.shapes.sizes import fixed


def sink_dequantise(node: Node, op: Operator, readers: Readers) -> Node | None:
    quantised = Quantised.behind(node.inputs[0])
    if quantised is None:
        return None
    if isinstance(op, Dequantise):
        return _merged(quantised, node)
    if isinstance(op, Map):  # importers cast quantised values to float before they pool or resize them
        return node.inputs[0] if op == Map(IDENTITY) else None
    if isinstance(op, Reduce):
        return _summed(quantised, op)
    if isinstance(op, Resample):
        return None if op.linear else quantised.dequantised(op(quantised.node, *node.inputs[1:]))
    if isinstance(op, Pool):
        return quantised.dequantised(op(quantised.node)) if _picks_a_value(op, quantised) else None
    if isinstance(op, Pad):
        zero = number(quantised.zero)
        return (
            quantised.dequantised(replace(op, fill=zero)(quantised.node))
            if op.fill == 0 and zero is not None
            else None
        )
    parts = [Quantised.behind(x) for x in node.inputs]
    alike = [part.node for part in parts if part and _are_alike(part, quantised)]
    return quantised.dequantised(op(*alike)) if len(alike) == len(parts) else None


def _are_alike(a: Quantised, b: Quantised) -> bool:
    return (a.op, a.node.dtype) == (b.op, b.node.dtype) and a.has_parameters(b.scale, b.zero)


def _merged(inner: Quantised, node: Node) -> Node | None:
    """Two in a row, of which the first only turns stored values into the file's."""
    outer = Quantised.behind(node)
    if outer is None or number(inner.scale) != 1 or inner.op.file_type != outer.op.file_type:
        return None
    if inner.zero.op == SUBTRACT and same(inner.zero.inputs[1], outer.zero):
        zero = inner.zero.inputs[0]
    else:
        zero = Map(X + Y)(inner.zero, outer.zero)
    return standing_for(inner.op(inner.node, outer.scale, zero), node)


def _picks_a_value(op: Pool, quantised: Quantised) -> bool:
    """A window that holds only padding has no value to pick."""
    never_empty = all(s.dilation == 1 and s.before < s.taps and s.after < s.taps for s in op.window)
    return op.kind == "max" and never_empty and (number(quantised.scale) or 0) > 0


def _summed(quantised: Quantised, op: Reduce) -> Node | None:
    if op.kind != "sum":
        return None
    count = fixed(math.prod([quantised.node.shape[axis] for axis in op.axes]))
    if same(quantised.zero, ZERO):
        return Dequantise(INT32)(op(quantised.node), quantised.scale, ZERO)
    if count is None or count * 255 >= 1 << 24:  # the sum of uncentred values would be rounded
        return None
    return Dequantise(INT32)(
        op(quantised.node), quantised.scale, Map(X * Y)(quantised.zero, constant(count, FLOAT))
    )
