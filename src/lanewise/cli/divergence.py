"""Finds the first node at which generated code and the NumPy meaning part."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from lanewise.codegen.targets import Target
from lanewise.graph.node import Array, Graph, Node
from lanewise.lowering.planner import plan_graph
from lanewise.passes.rewriting import computed_nodes
from lanewise.racing.match import difference
from lanewise.runtime.stretches import run_graph


@dataclass(frozen=True)
class Divergence:
    step: int | None  # None for a node that needs no step of its own, such as a reshape
    kernel: str | None
    nodes: tuple[str, ...]
    difference: float


def first_divergence(
    graph: Graph, arrays: Sequence[Array], target: Target, threads: int, tolerance: float, first_step: int
) -> Divergence | None:
    """Bisects by running the graph only as far as one node. An error spreads only to what reads it, so each
    bisection is repeated among the ancestors of the node that it found."""

    @cache
    def error(node: Node) -> float:
        part = Graph(graph.inputs, (node,))
        return difference(run_graph(part, arrays, target, threads)[0], part.evaluate(*arrays)[0])

    def is_wrong(node: Node) -> bool:
        return error(node) > tolerance

    wrong = [node for node in graph.outputs if not node.is_constant and is_wrong(node)]
    if not wrong:
        return None
    while wrong:
        nodes = computed_nodes(Graph(graph.inputs, (wrong[0],)))
        culprit = nodes[bisect_left(nodes, True, hi=len(nodes) - 1, key=is_wrong)]
        wrong = [node for node in culprit.inputs if node.inputs and not node.is_constant and is_wrong(node)]
    for number, step in enumerate(plan_graph(graph, target, threads).steps, first_step):
        if set(culprit.origin) & set(step.nodes):
            return Divergence(number, step.label, culprit.origin, error(culprit))
    return Divergence(None, None, culprit.origin, error(culprit))
