"""A model that keeps one token of a layer, as a classifier does, computes that layer for this token alone.

Attention -> MatMul -> Map -> Slice(token 0)   becomes   Slice(queries) -> Attention -> MatMul -> Map
"""

from dataclasses import replace

from lanewise.graph.node import Graph, Node, made_from
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.movement import Reshape, Slice, Transpose
from lanewise.graph.operators.rowwise import Attention, Rowwise
from lanewise.graph.traversal import computed_nodes
from lanewise.passes.support.rewriting import rebuild
from lanewise.shapes.matching import kept_axis
from lanewise.shapes.sizes import fixed

Needs = list[Slice | None]  # the part of each input that a node reads; None for all of it


def hoist_slices(graph: Graph) -> Graph:
    order = computed_nodes(graph)
    wanted: dict[Node, Slice | None] = dict.fromkeys(graph.outputs)
    needs: dict[Node, Needs] = {}  # of the nodes that could compute just the part that is wanted
    for node in reversed(order):
        part = wanted[node]
        if isinstance(node.op, Slice) and fixed(node.op.count) == 1:
            needs[node] = [node.op]
        elif part and (found := _needs(node, part)):
            needs[node] = found
        for x, need in zip(node.inputs, needs.get(node, [None] * len(node.inputs)), strict=True):
            wanted[x] = need if wanted.get(x, need) == need else None

    narrowed: set[Node] = set()  # from a matrix product on; to narrow the nodes before it would save little

    def on_part(old: Node, node: Node) -> Node:
        if old not in needs or not (isinstance(old.op, MatMul | Attention) or narrowed & set(old.inputs)):
            return node
        if not isinstance(old.op, Slice):
            narrowed.add(old)
        with made_from(*old.origin):
            parts = zip(old.inputs, node.inputs, needs[old], strict=True)
            inputs = [need(new) if need and x not in narrowed else new for x, new, need in parts]
            return _narrowed(old, wanted[old], inputs)

    return rebuild(graph, order, on_part)


def _narrowed(node: Node, part: Slice | None, inputs: list[Node]) -> Node:
    if isinstance(node.op, Slice):
        return inputs[0]
    if isinstance(node.op, Reshape) and part:
        return Reshape(part.shape(node))(*inputs)
    return node.op(*inputs)


def _needs(node: Node, part: Slice) -> Needs | None:
    """None if the node cannot compute this part by itself."""
    op, first = node.op, node.inputs[0]

    def as_broadcast(x: Node) -> Slice | None:
        axis = part.axis - node.rank + x.rank
        return replace(part, axis=axis) if axis >= 0 and x.shape[axis] == node.shape[part.axis] else None

    if fixed(node.shape[part.axis]) == 1:
        return None
    if isinstance(op, Transpose):
        return [replace(part, axis=op.order[part.axis])]
    if isinstance(op, Reshape):
        axis = kept_axis(node.shape, part.axis, first.shape)
        return None if axis is None else [replace(part, axis=axis)]
    if isinstance(op, Map) or (isinstance(op, Rowwise) and part.axis not in op.axes):
        return [as_broadcast(x) for x in node.inputs]
    if isinstance(op, MatMul | Attention) and part.axis == node.rank - 2:
        operands = node.inputs[3:]
        return [as_broadcast(first), *[None] * len(node.inputs[1:3]), *map(as_broadcast, operands)]
    return None
