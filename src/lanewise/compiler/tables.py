"""Constants that depend on the dimensions become nodes that each call computes.

Map(x + y)(tokens, Map(sin)(ramp))   becomes   Map(x + y)(tokens, Map(sin)(Computed(ramp)))

This comes after the passes, which therefore treat an open shape as they do a fixed one. Whatever no kernel
can compute stays a constant, and packing it specialises the sizes that it depends on.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from lanewise.compiler.tracing import check_limits
from lanewise.graph.node import INT32, INT64, DType, Graph, Node, made_from, topological_order
from lanewise.graph.operators.fused import Fused
from lanewise.graph.operators.spatial import PIXEL_TYPES, Filtering
from lanewise.graph.operators.tables import Computed
from lanewise.graph.traversal import computed_nodes
from lanewise.passes import optimise
from lanewise.shapes.sizes import key_of

_KERNEL_TYPES = frozenset({*PIXEL_TYPES, INT32, INT64, np.dtype(bool)})


def compute_tables(graph: Graph, storage: DType) -> Graph:
    """The tables are optimised as a graph of their own. As its outputs, they round as NumPy's would."""
    nodes = computed_nodes(graph)
    read = [*graph.outputs, *[x for node in nodes for _, x in _unpacked_inputs(node)]]
    varying = list(dict.fromkeys([x for x in read if x.varies]))
    if not varying:
        return graph
    for x in varying:
        with made_from(*x.origin):
            x.check_effort()
    tables = Graph((), _as_computed(varying))
    check_limits(tables)
    replaced = dict(zip(varying, optimise(tables, storage).outputs, strict=True))
    for node in nodes:
        replaced[node] = _reading(node, replaced)
    return Graph(graph.inputs, tuple([replaced.get(y, y) for y in graph.outputs]))


def _unpacked_inputs(node: Node) -> Iterator[tuple[int, Node]]:
    """With their positions. A convolution's weights and bias are packed while planning."""
    packed = (1, 2) if isinstance(Fused.of(node).producer.core, Filtering) else ()
    return ((i, x) for i, x in enumerate(node.inputs) if i not in packed)


def _reading(node: Node, replaced: Mapping[Node, Node]) -> Node:
    inputs = list(node.inputs)
    for position, x in _unpacked_inputs(node):
        inputs[position] = replaced.get(x, x)
    return Node(node.op, tuple(inputs), node.shape, node.dtype, node.origin)


def _as_computed(constants: Sequence[Node]) -> tuple[Node, ...]:
    """Those that are derived in the same way become one node."""
    replaced: dict[Node, Node] = {}
    made: dict[Hashable, Node] = {}
    for old in topological_order(constants):
        if old.varies and _KERNEL_TYPES.issuperset([x.dtype for x in (old, *old.inputs)]):
            key = key_of(old.op), *[replaced.get(x, x) if x.varies else x.key() for x in old.inputs]
            if key not in made:
                with made_from(*old.origin):
                    made[key] = _unfolded(_reading(old, replaced))
            replaced[old] = made[key]
    return tuple([replaced.get(x, x) for x in constants])


def _unfolded(node: Node) -> Node:
    if not node.inputs:
        return Computed()(node)
    if node.is_constant:  # as when weights are sliced to an open length
        return _reading(node, {node.inputs[0]: Computed()(node.inputs[0])})
    return node
