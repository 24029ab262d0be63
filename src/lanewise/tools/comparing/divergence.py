"""Finds the first node at which generated code and the NumPy meaning part."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from lanewise import settings
from lanewise.compiler.graphs import run_graph
from lanewise.compiler.templates import Compiler
from lanewise.graph.node import Graph, Node
from lanewise.graph.traversal import computed_nodes
from lanewise.runtime.watching import ReadyPlan
from lanewise.tools.comparing.engines import Arrays
from lanewise.tools.comparing.match import worst_difference


@dataclass(frozen=True)
class Divergence:
    step: int | None  # None for a node that needs no step of its own, such as a reshape
    kernel: str | None
    nodes: tuple[str, ...]
    difference: float

    @classmethod
    def at(cls, nodes: tuple[str, ...], difference: float, plan: ReadyPlan, first_step: int) -> "Divergence":
        for number, step in enumerate(plan.steps, first_step):
            if set(nodes) & set(step.nodes):
                return cls(number, step.label, nodes, difference)
        return cls(None, None, nodes, difference)


def first_divergence(
    graph: Graph,
    samples: Sequence[Arrays],
    plan: ReadyPlan,
    first_step: int,
    agree: Callable[[Arrays, Arrays], bool],
) -> Divergence | None:
    """Bisects by running the graph only as far as one node. An error spreads only to what reads it, so each
    bisection is repeated among the ancestors of the node that it found."""
    compiler = Compiler(settings.host_target(), plan.threads)

    @cache
    def results(node: Node) -> tuple[Arrays, Arrays]:
        part = Graph(graph.inputs, (node,))
        found = [run_graph(part, arrays, compiler)[0] for arrays in samples]
        return found, [part.evaluate(*arrays)[0] for arrays in samples]

    def is_wrong(node: Node) -> bool:
        return not agree(*results(node))

    wrong = [node for node in graph.outputs if not node.is_constant and is_wrong(node)]
    if not wrong:
        return None
    while wrong:
        nodes = computed_nodes(Graph(graph.inputs, (wrong[0],)))
        culprit = nodes[bisect_left(nodes, True, hi=len(nodes) - 1, key=is_wrong)]
        wrong = [node for node in culprit.inputs if node.inputs and not node.is_constant and is_wrong(node)]
    return Divergence.at(culprit.origin, worst_difference(*results(culprit)), plan, first_step)
