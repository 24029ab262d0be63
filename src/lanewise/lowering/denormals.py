"""Which nodes treat denormal numbers as zero.

On many processors a denormal costs a hundred cycles each time it is multiplied, and trained weights are often
full of them. So products flush them, and all else follows IEEE 754. A product's epilogue shares its mode, and
so a product keeps denormals too wherever they could decide an answer, as in `Log(MatMul(x, w) + 1e-38)`.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from lanewise.errors import UnsupportedError
from lanewise.graph.expression import JUMPING, Expression
from lanewise.graph.node import FLOAT, Array, Node, made_from
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.fused import Fused
from lanewise.graph.operators.recurrent import Recurrence
from lanewise.graph.operators.rowwise import Attention
from lanewise.graph.operators.spatial import Filtering
from lanewise.shapes.sizes import fixed
from lanewise.targets import Target

_PRODUCTS = (Filtering, MatMul, Attention, Recurrence)
# These give far apart results for zero and for a tiny number. So do the divisions, as to their divisor.
_STEEP = frozenset({"log", "sqrt", "pow"})
_JUMPING_AT_ZERO = frozenset([function for function, at_zero in JUMPING.items() if at_zero])
_DIVISIONS = frozenset({"div", "strict_div", "floor_div", "mod", "fmod"})


def flushing_nodes(nodes: Sequence[Node]) -> set[Node]:
    """Among a graph's computed nodes, which are given in order."""
    magnified, flushing = set[Node](), set[Node]()
    for node in reversed(nodes):
        fused = Fused.of(node)
        is_product = isinstance(fused.producer.core, _PRODUCTS)
        if isinstance(node.op, Map):
            expression, arguments = node.op.expression, node.inputs
        else:
            expression, arguments = fused.expression, (node, *node.inputs[fused.arity :])
        if isinstance(node.op, Attention):  # its comparisons are those of masks
            arguments = (node, *node.inputs[3:])
            magnifies = any(
                _magnifies(part, arguments, _STEEP) for part in (node.op.scoring, node.op.weighting)
            )
        else:
            magnifies = node.dtype == np.bool_ or _magnifies(expression, arguments, _STEEP | _JUMPING_AT_ZERO)
        if magnifies or node in magnified:
            magnified.update(arguments if is_product else node.inputs)
        elif is_product and not _may_bring_denormals(expression, arguments[1:]):
            flushing.add(node)
    return flushing


def refuse_denormal_numbers(nodes: Sequence[Node], target: Target) -> None:
    """For a target that cannot keep them. A single such number is there on purpose, unlike a dead weight."""
    for node in nodes:
        numbers = list(filter(_is_number, node.inputs))
        if isinstance(node.op, Map) and _has_denormal_constant(node.op.expression, numbers):
            with made_from(*node.origin):
                raise UnsupportedError(f"it has a constant below 1.18e-38, which is zero on {target.name}")


def _magnifies(expression: Expression, arguments: Sequence[Node], functions: frozenset[str]) -> bool:
    return not functions.isdisjoint(_functions(expression)) or any(
        arguments[position].is_data for position in _in_divisors(expression)
    )


@lru_cache(maxsize=1024)
def _functions(expression: Expression) -> frozenset[str]:
    return frozenset([term.function for term in expression.terms()])


@lru_cache(maxsize=1024)
def _in_divisors(expression: Expression) -> frozenset[int]:
    """The positions of the arguments that some divisor depends on."""
    divisors = [term.operands[1] for term in expression.terms() if term.function in _DIVISIONS]
    return frozenset([int(x.number) for term in divisors for x in term.terms() if x.function == "argument"])


def _may_bring_denormals(epilogue: Expression, operands: Sequence[Node]) -> bool:
    """What magnifies them may lie beyond this graph: in a later part, or with the caller."""
    is_unknown = any(_is_number(x) and not x.is_constant for x in operands)
    return is_unknown or "exp" in _functions(epilogue) or _has_denormal_constant(epilogue, operands)


def _is_number(x: Node) -> bool:
    return fixed(math.prod(x.shape)) == 1


def _has_denormal_constant(expression: Expression, arguments: Sequence[Node]) -> bool:
    constants = [x for x in arguments if x.is_constant and not x.varies and x.dtype == FLOAT]
    return _has_denormal_literal(expression) or any(x.fact(_has_denormal) for x in constants)


@lru_cache(maxsize=1024)
def _has_denormal_literal(expression: Expression) -> bool:
    return _has_denormal(np.array([term.number for term in expression.terms()]))


def _has_denormal(values: Array) -> bool:
    return bool(((values != 0) & (np.abs(values) < np.finfo(FLOAT).tiny)).any())
