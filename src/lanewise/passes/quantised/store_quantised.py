"""Quantised values are stored in the type that products read, and a requantisation is one multiplication.

Quantise(x)                     becomes   Dequantise(Map(saturate(x / scale), int16), 1, -zero)
Quantise(relu(sums * scale))    stores    Map(saturate(sums * ratio)), with the ReLU in its bounds
Quantise(Dequantise(q))     stores    q, if the parameters are the same

The Dequantise gives back the file's own values. It sinks to the file's next one, and merges with that.
"""

import math

import numpy as np

from lanewise.graph.expression import Expression, X, Y, Z, argument, call
from lanewise.graph.node import FLOAT, INT32, DType, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Concat
from lanewise.graph.operators.quantised import Dequantise, Quantise
from lanewise.graph.traversal import Readers
from lanewise.passes.quantised.parameters import (
    ONE,
    ZERO,
    Quantised,
    is_centred,
    is_single,
    number,
    same,
    scalar,
)
from lanewise.passes.support.rewriting import standing_for

ADD_ZERO, SUBTRACT = call("strict_add", X, Y), Map(X - Y)
_DIVIDING = Map(call("saturate", call("strict_div", X, Y), Z, argument(3)))
_MULTIPLYING = Map(call("saturate", call("strict_mul", X, Y), Z, argument(3)))
_QUOTIENT, _SUM = Map(X / Y), Map(X + Y)
_LONGEST_FORMULA = 4  # Maps between a Dequantise and a Quantise that still count as one quantised operator


def store_quantised(storage: DType, node: Node, op: Quantise, readers: Readers) -> Node:
    x, scale, zero = node.inputs
    if op.file_type.itemsize > 1 or not (is_single(scale) and is_single(zero)):
        return Dequantise(INT32)(_centred(x, op, scale, zero), ONE, SUBTRACT(ZERO, zero))
    scale, zero = scalar(scale), scalar(zero)
    shift = constant(np.iinfo(storage).min - np.iinfo(op.file_type).min, FLOAT)
    stored_zero = ZERO if is_centred(storage) else _SUM(zero, shift)
    marker = Dequantise(op.file_type, centred_on=number(zero) if is_centred(storage) else None)

    def stored(x: Node) -> Node:
        quantised = Quantised.behind(x)
        is_stored_alike = quantised and quantised.op == marker and quantised.node.dtype == storage
        if (
            quantised
            and is_stored_alike
            and zero.is_constant
            and quantised.has_parameters(scale, stored_zero)
        ):
            return quantised.node
        if isinstance(x.op, Concat) and readers[x] <= 1:  # each part is then quantised by its own producer
            return standing_for(x.op(*map(stored, x.inputs)), x)
        centred = _centred(x, op, scale, zero)
        return (
            Map(X, storage)(centred) if is_centred(storage) else Map(ADD_ZERO, storage)(centred, stored_zero)
        )

    return marker(stored(x), ONE, SUBTRACT(stored_zero, zero))


def _centred(x: Node, op: Quantise, scale: Node, zero: Node) -> Node:
    """The quantised values less their zero point, as floats."""
    limits = np.iinfo(op.file_type)
    low, high = (SUBTRACT(constant(limit, FLOAT), zero) for limit in (limits.min, limits.max))
    clips, inner = [], x
    while isinstance(inner.op, Map) and inner.dtype == FLOAT and _only_clips(inner.op.expression):
        clips.append(inner.op)
        inner = inner.inputs[0]
    is_product = inner.op == Dequantise(INT32) and same(inner.inputs[2], ZERO)
    if is_product and (number(scale) or 0) > 0:
        ends = [constant(-math.inf, FLOAT), constant(math.inf, FLOAT)]
        for clip in reversed(clips):
            ends = [clip(end) for end in ends]
        bounds = [_DIVIDING(end, scale, low, high) for end in ends]
        sums, sums_scale, _ = inner.inputs
        quantised = _MULTIPLYING(sums, _QUOTIENT(sums_scale, scale), *bounds)
        return standing_for(quantised, inner, x, quantised)
    if op.divides and not (isinstance(x.op, Map) and _is_of_quantised(x, _LONGEST_FORMULA)):
        return _DIVIDING(x, scale, low, high)
    return _MULTIPLYING(x, _QUOTIENT(ONE, scale), low, high)


def _only_clips(expression: Expression) -> bool:
    while expression.function in ("max", "min") and expression.operands[1].function == "literal":
        expression = expression.operands[0]
    return expression == X


def _is_of_quantised(x: Node, depth: int) -> bool:
    """Whether `x` is a formula of quantised values, which every engine rounds in a way of its own."""
    if isinstance(x.op, Map) and depth:
        return all(source.is_constant or _is_of_quantised(source, depth - 1) for source in x.inputs)
    return isinstance(x.op, Dequantise)
