"""Arithmetic whose last bit can decide an answer is rounded term by term, as the file spells it.

Map(x / 61) -> Map(floor(y))   becomes   Map(strict_div(x, 61)) -> Map(floor(y))

Elsewhere a division may become a product, a product may fuse with a sum, and both may go into weights. Those
rewrites do not know the strict functions, and so leave them alone.

The last bit counts before a function that jumps, and before an output, which anything may read. It stops
counting at a product with trained weights, whose sums no two engines round alike.
"""

from functools import lru_cache

from lanewise.graph.expression import JUMPING, STRICT, Expression
from lanewise.graph.node import FLOAT, Graph, Node
from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.graph.traversal import computed_nodes
from lanewise.passes.support.hand_made import has_exact_sums
from lanewise.passes.support.rewriting import rebuild


def keep_rounding(graph: Graph) -> Graph:
    order = computed_nodes(graph)
    sensitive = set(graph.outputs)
    for node in reversed(order):
        if _jumps(node):
            sensitive.add(node)
        if node in sensitive and not _has_trained_weights(node):
            sensitive.update(node.inputs)

    def marked(old: Node, node: Node) -> Node:
        if old not in sensitive or not isinstance(node.op, Map):
            return node
        strict = Map(_strict(node.op.expression), node.op.element)
        return Node(strict, node.inputs, node.shape, node.dtype, node.origin)

    return rebuild(graph, order, marked)


def _jumps(node: Node) -> bool:
    if isinstance(node.op, Map):
        return node.dtype != FLOAT or _has_jump(node.op.expression)
    return isinstance(node.op, Reduce) and node.op.finds_index


@lru_cache(maxsize=256)
def _has_jump(expression: Expression) -> bool:
    return any(term.function in JUMPING for term in expression.terms())


def _has_trained_weights(node: Node) -> bool:
    if not isinstance(node.op, Conv | ConvTranspose | MatMul):
        return False
    return any(x.is_constant and not has_exact_sums(x) for x in node.inputs[:2])


@lru_cache(maxsize=256)
def _strict(expression: Expression) -> Expression:
    def renamed(term: Expression, operands: list[Expression]) -> Expression:
        return Expression(STRICT.get(term.function, term.function), tuple(operands), term.number)

    return expression.fold(renamed)
