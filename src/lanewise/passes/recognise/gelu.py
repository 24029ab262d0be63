"""GELU has a formula of its own, which is shorter than that of erf.

x * 0.5 * (1 + erf(x / sqrt(2)))   becomes   gelu(x)

The factors may come in any order. Where rounding must be kept the functions are strict, and do not match.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations

from lanewise.graph.expression import X, call
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.traversal import Readers
from lanewise.passes.support.formulas import Formula
from lanewise.passes.support.rewriting import standing_for

_GELU = Map(call("gelu", X))


def recognise_gelu(node: Node, op: Map, readers: Readers) -> Node | None:
    for x, erf in _candidates(Formula.of(node)):
        same_kind = x.node and (x.node.shape, x.node.dtype) == (node.shape, FLOAT)
        if x.node and same_kind and erf.function == "erf" and _over_root_two(erf.operands[0]) == x:
            return standing_for(_GELU(x.node), erf.node or node, node)
    return None


def _candidates(formula: Formula) -> Iterator[tuple[Formula, Formula]]:
    """Each x and y for which the formula is x * (1 + y) / 2."""
    for first, last in formula.either_way("mul"):
        if (half := _applied(last, "add", 0.5)) and (y := _applied(half, "mul", 0.5)):
            yield first, y
        if first.function == "mul":
            for x, factor, gate in permutations([*first.operands, last]):
                if factor.number() == 0.5 and (y := _applied(gate, "add", 1)):
                    yield x, y


def _over_root_two(formula: Formula) -> Formula | None:
    return _applied(formula, "div", math.sqrt(2)) or _applied(formula, "mul", math.sqrt(0.5))


def _applied(formula: Formula, function: str, number: float) -> Formula | None:
    """The other operand, if the formula is this function of it and the number as float32 holds it."""
    if formula.function != function:
        return None
    pairs: Sequence[list[Formula]] = [formula.operands] if function == "div" else formula.either_way(function)
    return next((x for x, other in pairs if math.isclose(other.number() or 0, number, rel_tol=1e-7)), None)
