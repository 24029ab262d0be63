"""From a subgraph and what is known of its inputs to a graph that is within the limits."""

from collections.abc import Sequence
from functools import partial

from lanewise.errors import ModelError
from lanewise.graph.limits import check_shape, check_window, require_within
from lanewise.graph.node import Graph, Input, Node, constant, current_origin, made_from, topological_order
from lanewise.graph.operators.spatial import ConvTranspose, Sliding
from lanewise.graph.operators.tables import tensor_of
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Call
from lanewise.program.source import Trace
from lanewise.shapes.recorder import Recorder
from lanewise.shapes.sizes import count_dimension, dimension, given_dimension


def traced(
    call: Call, trace: Trace, inputs: Sequence[KnownTensor], recorder: Recorder | None = None
) -> Graph:
    """The recorder's dimensions are, for each input in turn, its open extents or the numbers in it."""
    notes = recorder or Recorder(current_origin)

    def node(name: str, known: KnownTensor) -> Node:
        size = partial(count_dimension if name in call.counted else dimension, notes)
        if not call.takes_value(name, known):
            extents = [
                n if is_fixed else size(n) for n, is_fixed in zip(known.shape, known.fixed, strict=True)
            ]
            return Input(name, tuple(extents), known.dtype)()
        assert known.value is not None
        if known.holds_dimensions and not known.is_constant:
            if name not in call.counted + call.from_shapes:
                size = partial(given_dimension, notes)
            return tensor_of(list(map(size, known.value.ravel().tolist())), known.shape, known.dtype)
        return constant(known.value.copy())

    nodes = tuple([node(name, known) for name, known in zip(call.inputs, inputs, strict=True)])
    graph = Graph(nodes, tuple(trace(nodes)))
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
