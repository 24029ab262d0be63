"""From a subgraph and its inputs to a graph that is within the limits."""

from collections.abc import Mapping, Sequence
from functools import partial

from lanewise.errors import ModelError
from lanewise.graph.limits import check_shape, check_window, require_within
from lanewise.graph.node import Array, Graph, Input, Node, constant, made_from, topological_order
from lanewise.graph.operators.spatial import ConvTranspose, Sliding
from lanewise.graph.operators.tables import tensor_of
from lanewise.program.source import Subgraph, TensorInfo, holds_dimensions
from lanewise.shapes.recorder import Recorder
from lanewise.shapes.sizes import count_dimension, dimension


def trace(
    subgraph: Subgraph,
    arrays: Sequence[Array],
    declared: Mapping[str, TensorInfo],
    recorder: Recorder | None = None,
) -> Graph:
    """The graph for arrays like these. An extent is dynamic unless it is `declared` as fixed.

    The recorder's dimensions are, for each input in turn, its extents or else the dimensions that it holds.
    """
    notes = recorder or Recorder()

    def node(name: str, array: Array) -> Node:
        size = partial(count_dimension if name in subgraph.counted else dimension, notes)
        if name not in subgraph.by_value:
            shape = declared[name].shape if name in declared else None
            sizes = map(size, array.shape)
            extents = [int(n) if shape and isinstance(shape[i], int) else n for i, n in enumerate(sizes)]
            return Input(name, tuple(extents), array.dtype)()
        if holds_dimensions(array):
            return tensor_of(list(map(size, array.ravel().tolist())), array.shape, array.dtype)
        return constant(array.copy())

    inputs = tuple([node(name, array) for name, array in zip(subgraph.inputs, arrays, strict=True)])
    graph = Graph(inputs, tuple(subgraph.trace(inputs)))
    check_limits(graph)
    return graph


def check_limits(graph: Graph) -> None:
    """Importers have checked the tensors that the file names, but not those inside an operator."""
    phases = 0
    for node in topological_order(graph.outputs, skip_constants=True):
        try:
            check_shape(node.shape, node.dtype.itemsize)
            if isinstance(node.op.core, Sliding):
                check_window(node.op.core.window)
            if isinstance(node.op, ConvTranspose):
                phases += node.op.window.rows.stride * node.op.window.columns.stride
                require_within("nodes", phases, "the strides make as much work to plan as {} nodes")
        except ModelError:
            with made_from(*node.origin):
                raise
