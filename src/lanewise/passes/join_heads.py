"""Convolutions of one image, each with too few outputs to fill a vector, share one.

Conv(x, 1 output), Conv(x, 4 outputs)   become   two Slices of Conv(x, 5 outputs)
"""

from collections import defaultdict

from lanewise.graph.expression import IDENTITY
from lanewise.graph.node import FLOAT, Graph, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.fused import Fused
from lanewise.graph.operators.movement import Concat, Slice
from lanewise.graph.operators.spatial import Conv
from lanewise.graph.traversal import computed_nodes
from lanewise.passes.fill_lanes import FEW_OUTPUTS
from lanewise.passes.rewriting import standing_for


def join_heads(graph: Graph) -> Graph:
    order = computed_nodes(graph)
    alike: dict[tuple[Node, Conv], list[Node]] = defaultdict(list)
    for node in order:
        op = Fused.of(node).producer
        if not isinstance(op, Conv) or op.groups > 1 or node.shape[1] > FEW_OUTPUTS:
            continue
        if all(x.dtype == FLOAT for x in (node, *node.inputs)):
            alike[node.inputs[0], op].append(node)
    families = {head: heads for heads in alike.values() if len(heads) > 1 for head in heads}
    if not families:
        return graph

    replaced: dict[Node, Node] = {}
    slices: dict[Node, Node] = {}
    for node in order:
        inputs = tuple(map(replaced.get, node.inputs, node.inputs))
        if node in families:
            if node not in slices:
                slices |= _joined(inputs[0], families[node])
            replaced[node], fused = slices[node], Fused.of(node)
            if fused.expression != IDENTITY:
                finished = Map(fused.expression)(slices[node], *inputs[fused.arity :])
                replaced[node] = standing_for(finished, node)
        elif inputs != node.inputs:
            replaced[node] = Node(node.op, inputs, node.shape, node.dtype, node.origin)
    return Graph(graph.inputs, tuple([replaced.get(node, node) for node in graph.outputs]))


def _joined(x: Node, heads: list[Node]) -> dict[Node, Node]:
    """Each head's channels of the one convolution, before its epilogue."""
    weights, bias = (Concat(0)(*[head.inputs[position] for head in heads]) for position in (1, 2))
    joint = standing_for(Fused.of(heads[0]).producer(x, weights, bias), *heads)
    slices, start = {}, 0
    for head in heads:
        slices[head] = standing_for(Slice(1, start, head.shape[1])(joint), head)
        start += head.shape[1]
    return slices
