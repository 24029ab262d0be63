"""Convolutions of one image, each with too few outputs to fill a vector, share one.

Conv(x, 1 output), Conv(x, 4 outputs)   become   two Slices of Conv(x, 5 outputs)
"""

from collections import defaultdict

from lanewise.graph.expression import IDENTITY
from lanewise.graph.node import FLOAT, Graph, Node, made_from
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.fused import Fused
from lanewise.graph.operators.movement import Concat, Slice
from lanewise.graph.operators.spatial import Conv
from lanewise.graph.traversal import computed_nodes
from lanewise.passes.simplify.fill_lanes import FEW_OUTPUTS
from lanewise.passes.support.rewriting import rebuild, standing_for
from lanewise.shapes.sizes import Dim, specialise_within


def join_heads(graph: Graph) -> Graph:
    order = computed_nodes(graph)
    alike: dict[tuple[Node, Conv], list[Node]] = defaultdict(list)
    for node in order:
        op = Fused.of(node).producer
        if not isinstance(op, Conv) or op.groups > 1 or node.shape[1] > FEW_OUTPUTS:
            continue
        if all(x.dtype == FLOAT for x in (node, *node.inputs)):
            with made_from(*node.origin):
                alike[node.inputs[0], specialise_within(op)].append(node)
    families = {head: heads for heads in alike.values() if len(heads) > 1 for head in heads}
    if not families:
        return graph

    slices: dict[Node, Node] = {}

    def as_slice(old: Node, node: Node) -> Node:
        if old not in families:
            return node
        if old not in slices:
            slices.update(_joined(node.inputs[0], families[old]))
        fused = Fused.of(old)
        if fused.expression == IDENTITY:
            return slices[old]
        return standing_for(Map(fused.expression)(slices[old], *node.inputs[fused.arity :]), old)

    return rebuild(graph, order, as_slice)


def _joined(x: Node, heads: list[Node]) -> dict[Node, Node]:
    """Each head's channels of the one convolution, before its epilogue."""
    weights, bias = (Concat(0)(*[head.inputs[position] for head in heads]) for position in (1, 2))
    joint = standing_for(Fused.of(heads[0]).producer(x, weights, bias), *heads)
    slices = {}
    start: Dim = 0
    for head in heads:
        slices[head] = standing_for(Slice(1, start, head.shape[1])(joint), head)
        start += head.shape[1]
    return slices
