"""The walk that applies rewrite rules. Nodes are immutable, so a rule cannot spoil a second reader."""

from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Any

from lanewise.graph.node import Graph, Node, made_from
from lanewise.graph.traversal import Readers, computed_nodes, count_readers

# Gives a node that means the same, or None. A node that a rewrite has made is not among the readers.
Rewrite = Callable[[Node, Any, Readers], Node | None]


def rebuild(graph: Graph, order: Sequence[Node], replacement: Callable[[Node, Node], Node]) -> Graph:
    """`replacement` is given each node of `order`, and the same node on its inputs' replacements."""
    replaced: dict[Node, Node] = {}
    for old in order:
        inputs = tuple(map(replaced.get, old.inputs, old.inputs))
        node = old if inputs == old.inputs else Node(old.op, inputs, old.shape, old.dtype, old.origin)
        replaced[old] = replacement(old, node)
    return Graph(graph.inputs, tuple([replaced.get(node, node) for node in graph.outputs]))


def rewrite(graph: Graph, rules: Mapping[Rewrite, type | UnionType]) -> Graph:
    """Offers each node to the rules for its kind of operator, in turn."""
    order = computed_nodes(graph)
    readers = count_readers(graph, order)

    def rewritten(old: Node, node: Node) -> Node:
        for rule, kinds in rules.items():
            if isinstance(node.op, kinds):
                with made_from(*old.origin):
                    node = rule(node, node.op, readers) or node
        if node is not old:
            assert node.shape == old.shape, f"{old} was rewritten as {node}"
            readers[node] += readers[old]
        return node

    return rebuild(graph, order, rewritten)


def standing_for(node: Node, *absorbed: Node) -> Node:
    """`node`, named after the nodes whose work it does."""
    origin = tuple(dict.fromkeys([name for source in absorbed for name in source.origin]))
    return Node(node.op, node.inputs, node.shape, node.dtype, origin)
