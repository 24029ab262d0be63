"""The nodes of a graph in running order, and who reads them."""

from collections import Counter
from collections.abc import Sequence

from lanewise.graph.node import Graph, Node, topological_order

Readers = Counter[Node]  # how often each node is an input or a result


def count_readers(graph: Graph, order: Sequence[Node]) -> Readers:
    return Counter([*graph.outputs, *[source for node in order for source in node.inputs]])


def computed_nodes(graph: Graph) -> list[Node]:
    """The nodes that are neither constants nor inputs, in the order in which they run."""
    return [node for node in topological_order(graph.outputs, skip_constants=True) if node.inputs]
