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
from lanewise.graph.expression import Expression
from lanewise.graph.node import FLOAT, Array, Node, made_from
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.fused import Fused
from lanewise.graph.operators.recurrent import Recurrence
from lanewise.graph.operators.rowwise import Attention
from lanewise.graph.operators.spatial import Filtering
from lanewise.graph.sizes import fixed
from lanewise.targets import Target

_Product = Filtering | MatMul | Attention | Recurrence
# These give far apart results for zero and for a tiny number. So do the divisions, as to their divisor.
_MAGNIFYING = {"log", "sqrt", "pow", "floor", "less", "less_equal", "equal"}
_DIVISIONS = {"div", "strict_div", "floor_div", "mod", "fmod"}


def flushing_nodes(nodes: Sequence[Node]) -> set[Node]:
    """Among a graph's computed nodes, which are given in order."""
    magnified, flushing = set[Node](), set[Node]()
    for node in reversed(nodes):
        fused = Fused.of(node)
        is_product = isinstance(fused.producer.core, _Product)
        if isinstance(node.op, Map):
            expression, arguments = node.op.expression, node.inputs
        else:
            expression, arguments = fused.expression, (node, *node.inputs[fused.arity :])
        computed = tuple([not x.is_constant for x in arguments])
        if node in magnified or node.dtype == np.bool_ or _magnifies(expression, computed):
            magnified.update(arguments if is_product else node.inputs)
        elif is_product and not _has_denormal_constant(expression, arguments):
            flushing.add(node)
    return flushing


def refuse_denormal_numbers(nodes: Sequence[Node], target: Target) -> None:
    """For a target that cannot keep them. A single such number is there on purpose, unlike a dead weight."""
    for node in nodes:
        numbers = [x for x in node.inputs if fixed(math.prod(x.shape)) == 1]
        if isinstance(node.op, Map) and _has_denormal_constant(node.op.expression, numbers):
            with made_from(*node.origin):
                raise UnsupportedError(f"it has a constant below 1.18e-38, which is zero on {target.name}")


@lru_cache(maxsize=1024)
def _magnifies(expression: Expression, computed: tuple[bool, ...]) -> bool:
    """`computed` says which arguments are not constants."""

    def is_computed(term: Expression) -> bool:
        return any(leaf.function == "argument" and computed[int(leaf.number)] for leaf in term.terms())

    return any(
        term.function in _MAGNIFYING or (term.function in _DIVISIONS and is_computed(term.operands[1]))
        for term in expression.terms()
    )


def _has_denormal_constant(expression: Expression, arguments: Sequence[Node]) -> bool:
    """It is there to keep a zero from something that this graph may not hold, such as a later part."""
    constants = [x for x in arguments if x.is_constant and not x.varies and x.dtype == FLOAT]
    return _has_denormal_literal(expression) or any(x.fact(_has_denormal) for x in constants)


@lru_cache(maxsize=1024)
def _has_denormal_literal(expression: Expression) -> bool:
    return _has_denormal(np.array([term.number for term in expression.terms()]))


def _has_denormal(values: Array) -> bool:
    return bool(((values != 0) & (np.abs(values) < np.finfo(FLOAT).tiny)).any())
