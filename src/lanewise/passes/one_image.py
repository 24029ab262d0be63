"""If the images of a batch never meet, the graph for one of them serves all, and its tensors stay in cache.

Conv((8, 3, h, w))   becomes   Conv((1, 3, h, w)), to be run 8 times
"""

from dataclasses import replace

from lanewise.graph.node import Graph, Input, Node, made_from
from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce, RunningSum
from lanewise.graph.operators.arrays import FromLayout, Im2Col, ToLayout
from lanewise.graph.operators.indexing import Indexing
from lanewise.graph.operators.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.quantised import Conversion
from lanewise.graph.operators.ranking import Choice
from lanewise.graph.operators.recurrent import Recurrence
from lanewise.graph.operators.rowwise import Rowwise
from lanewise.graph.operators.sampling import Sample
from lanewise.graph.traversal import computed_nodes
from lanewise.shapes.matching import kept_axis
from lanewise.shapes.sizes import Shape, Size, unfixed


def one_image(graph: Graph) -> Graph | None:
    """None unless the first axis of every input and output is a batch of independent images."""
    if not graph.inputs or any(x.is_constant or not x.shape for x in graph.inputs):
        return None
    batch = graph.inputs[0].shape[0]
    if any(x.shape[0] != batch for x in graph.inputs):
        return None
    axes = dict.fromkeys(graph.inputs, 0)
    single = {x: Input("image", _with_one(x.shape, 0), x.dtype)() for x in graph.inputs}
    for node in computed_nodes(graph):
        axis = _batch_axis(node, axes)
        if axis is None or node.shape[axis] != batch:  # a batch of one may be expanded
            return None
        op = node.op
        if isinstance(op, Reshape | Broadcast):
            op = replace(op, extents=_with_one(node.shape, axis))
        with made_from(*node.origin):
            axes[node], single[node] = axis, op(*[single.get(x, x) for x in node.inputs])
    if any(axes.get(y) != 0 for y in graph.outputs):
        return None
    return Graph(tuple([single[x] for x in graph.inputs]), tuple([single[y] for y in graph.outputs]))


def _with_one(shape: Shape, axis: int) -> Shape:
    return *shape[:axis], unfixed(1) if isinstance(shape[axis], Size) else 1, *shape[axis + 1 :]


def _batch_axis(node: Node, axes: dict[Node, int]) -> int | None:
    op, first = node.op.core, node.inputs[0]
    found = {axes[x] + node.rank - x.rank for x in node.inputs if x in axes}  # as broadcasting aligns them
    if isinstance(op, Recurrence | Choice | FromLayout | ToLayout | Im2Col):
        return None
    if isinstance(op, Reshape):
        return kept_axis(first.shape, axes[first], node.shape)
    if len(found) > 1 or isinstance(op, Indexing):
        return None
    (axis,) = found
    constants = [x for x in node.inputs if x.is_constant]
    if isinstance(op, Transpose):
        return op.order.index(axis)
    if isinstance(op, Map | Conversion | MatMul):
        apart = all(x.rank < node.rank - axis or x.shape[axis - node.rank] == 1 for x in constants)
        if isinstance(op, MatMul) and axis >= node.rank - 2:
            apart = axis == node.rank - 2 and node.inputs[1].is_constant
    elif isinstance(op, Concat | Gather | RunningSum | Slice):
        apart = op.axis != axis and not constants
    elif isinstance(op, Reduce | Rowwise):
        apart = axis not in op.axes
    elif isinstance(op, Sample):
        apart = axis == 0 and len(node.inputs) == 5 and all(x.shape[0] == 1 for x in constants)
    elif isinstance(op, Pad):
        apart = not any(op.widths[axis])
    else:
        apart = axis == 0 or isinstance(op, Broadcast)
    return axis if apart else None
