"""Softmax and normalisation that a file spells out in primitives become one operator.

exp(x - max(x)) / sum(exp(x - max(x)))                             becomes   Softmax(x)
(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon)           becomes   Normalise(x)
x * scale + (bias - mean(x) * scale), scale = gain / sqrt(...)     becomes   Normalise(x) * gain + bias
x / sqrt(mean(x ** 2) + epsilon)                                   becomes   Normalise(x), not centred

A division may be a product with a reciprocal, and other factors may come between.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from lanewise.graph.expression import X, Y
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.rowwise import Normalise, Softmax
from lanewise.graph.traversal import Readers
from lanewise.passes.support.formulas import Formula

Found = TypeVar("Found")
_MOST_FACTORS = 3


class _Along(NamedTuple):
    """The rows of a tensor along some axes."""

    tensor: Formula
    axes: tuple[int, ...]


class _Deviation(NamedTuple):
    rows: _Along
    epsilon: float
    centred: bool


def recognise_rowwise(node: Node, op: Map | Softmax, readers: Readers) -> Node | None:
    if isinstance(op, Softmax):  # it takes off the maximum itself
        rows = _less_maximum(Formula.of(node.inputs[0]))
        result = op(rows.tensor.node) if rows and rows.tensor.node and rows.axes == op.axes else None
    else:
        formula = Formula.of(node)
        result = _softmax(formula) or _normalisation(formula) or _distributed_normalisation(formula)
    return result if result and result.shape == node.shape else None


def _softmax(formula: Formula) -> Node | None:
    summed, factors = _quotient(formula, lambda divisor: _reduced(divisor, "sum"))
    if summed is None or factors != [summed.tensor] or summed.tensor.function != "exp":
        return None
    rows = _less_maximum(summed.tensor.operands[0])
    return (
        Softmax(rows.axes)(rows.tensor.node)
        if rows and rows.tensor.node and rows.axes == summed.axes
        else None
    )


def _normalisation(formula: Formula) -> Node | None:
    deviation, factors = _quotient(formula, _deviation)
    if deviation is None:
        return None
    for i, factor in enumerate(factors):
        if _less_mean(factor) == deviation.rows if deviation.centred else factor == deviation.rows.tensor:
            return _normalised(deviation, factors[:i] + factors[i + 1 :])
    return None


def _distributed_normalisation(formula: Formula) -> Node | None:
    """As TensorFlow spells it."""
    for scaled, shift in formula.either_way("add"):
        if shift.function != "sub":
            continue
        bias, scaled_mean = shift.operands
        deviation, factors = _quotient(scaled, _deviation)
        again, mean_factors = _quotient(scaled_mean, _deviation)
        if not (deviation and deviation.centred and deviation == again and bias.node):
            continue
        gains = [factor for factor in factors if factor != deviation.rows.tensor]
        mean_gains = [factor for factor in mean_factors if _mean(factor) != deviation.rows]
        if gains == mean_gains and len(factors) == len(mean_factors) == len(gains) + 1:
            normal = _normalised(deviation, gains)
            return normal and Map(X + Y)(normal, bias.node)
    return None


def _normalised(deviation: _Deviation, gains: Sequence[Formula]) -> Node | None:
    x, axes = deviation.rows.tensor.node, deviation.rows.axes
    if x is None or x.dtype != FLOAT:
        return None
    result = Normalise(axes, deviation.epsilon, deviation.centred)(x)
    for gain in gains:
        if gain.node is None:
            return None
        result = Map(X * Y)(result, gain.node)
    return result


def _quotient(
    formula: Formula, match: Callable[[Formula], Found | None], limit: int = _MOST_FACTORS
) -> tuple[Found | None, list[Formula]]:
    """What `match` finds in the divisor of a product, and the product's factors."""
    if formula.function == "div":
        dividend, divisor = formula.operands
        return match(divisor), [] if dividend.number() == 1 else [dividend]
    if limit > 1:
        for inner, factor in formula.either_way("mul"):
            found, factors = _quotient(inner, match, limit - 1)
            if found is not None:
                return found, [*factors, factor]
    return None, []


def _deviation(formula: Formula) -> _Deviation | None:
    if formula.function != "sqrt":
        return None
    for variance, small in formula.operands[0].either_way("add"):
        squares = _mean(variance)
        if squares is None or squares.tensor.function != "mul" or (epsilon := small.number()) is None:
            continue
        x, same = squares.tensor.operands
        if x != same:
            return None
        rows = _less_mean(x)
        if rows and rows.axes == squares.axes:
            return _Deviation(rows, epsilon, centred=True)
        return _Deviation(_Along(x, squares.axes), epsilon, centred=False)
    return None


def _reduced(formula: Formula, kind: str) -> _Along | None:
    node = formula.node
    if node and isinstance(node.op, Reduce) and node.op.kind == kind and node.dtype == FLOAT:
        return _Along(Formula.of(node.inputs[0]), node.op.axes)
    return None


def _mean(formula: Formula) -> _Along | None:
    if formula.function != "div":
        return None
    total, divisor = formula.operands
    rows = _reduced(total, "sum")
    if rows is None or rows.tensor.node is None:
        return None
    return rows if divisor.is_count(math.prod([rows.tensor.node.shape[axis] for axis in rows.axes])) else None


def _less_mean(formula: Formula) -> _Along | None:
    return _less(formula, _mean)


def _less_maximum(formula: Formula) -> _Along | None:
    return _less(formula, lambda peak: _reduced(peak, "max"))


def _less(formula: Formula, statistic: Callable[[Formula], _Along | None]) -> _Along | None:
    """The rows, if the formula takes this statistic of each row off that same row."""
    if formula.function != "sub":
        return None
    x, taken = formula.operands
    rows = statistic(taken)
    return rows if rows and rows.tensor == x else None
