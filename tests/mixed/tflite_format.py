"""A generated graph as a TFLite file, and LiteRT's reference kernels as its oracle."""

import numpy as np

from tests.mixed.graph import Graph
from tests.support.availability import require_module
from tests.support.tflite_models import LiteNet

NAME = "tflite"
CHANNEL_AXIS, SPATIAL_AXES = 3, (1, 2)


def write(graph, any_shape=False):
    """LiteRT resizes an input whatever the file declares, so `any_shape` changes nothing."""
    net = LiteNet()
    outputs = _fill(net, graph)
    net.file.buffers[1:] = [_AlignedBuffer(buffer) for buffer in net.file.buffers[1:]]
    return net.model(*outputs)


class _AlignedBuffer:
    """The schema asks for 16 bytes, which its Python classes ignore. LiteRT would print a warning."""

    def __init__(self, buffer):
        self._buffer = buffer

    def Pack(self, builder):
        builder.Prep(16, len(self._buffer.data))
        return self._buffer.Pack(builder)


def oracle(model):
    """A function from inputs by name to outputs by name."""
    litert = require_module("ai_edge_litert.interpreter")

    def run(feeds):
        # A new interpreter for each call, so that no shape or constant of an earlier one is stale.
        interpreter = litert.Interpreter(
            model_content=model,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
            num_threads=1,
        )
        inputs = {detail["index"]: feeds[detail["name"]] for detail in interpreter.get_input_details()}
        for index, array in inputs.items():
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
        for index, array in inputs.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return {detail["name"]: _output(interpreter, detail) for detail in interpreter.get_output_details()}

    return run


def _output(interpreter, detail):
    if 0 in detail["shape"]:  # `get_tensor` refuses an empty result of a size found at run time
        return np.zeros(detail["shape"], detail["dtype"])
    return interpreter.get_tensor(detail["index"])


def _fill(net, graph):
    """Gives the indices of the outputs."""
    indices = {}

    def index(x):
        if x not in indices:
            indices[x] = _tensor(net, x)
        return indices[x]

    net.graph.inputs = [index(x) for x in graph.inputs]
    for node in graph.nodes:
        fields = {
            name: _subgraph(net, value) if isinstance(value, Graph) else value
            for name, value in node.attributes.items()
        }
        net.add(node.kind, *[x and index(x) for x in node.inputs], outputs=0, **fields)
        net.graph.operators[-1].outputs = [index(y) for y in node.outputs]
    return [index(y) for y in graph.outputs]


def _subgraph(net, graph):
    inner = net.subgraph()
    inner.returns(*_fill(inner, graph))
    return inner.index


def _tensor(net, x):
    grid = x.grid and (x.grid.scale, np.full(np.shape(x.grid.scale), x.grid.zero))
    axis = x.grid.axis if x.grid else 0
    if x.is_stored:
        index = net.constant(x.arrays[0], grid, axis)
    elif not x.samples:  # the oracle is about to work it out
        index = net.tensor((), x.dtype, grid, axis)
    else:
        index = net.tensor(x.shapes[0], x.dtype, grid, axis)
        signature = [-1 if n is None or i in x.open_axes else n for i, n in enumerate(x.shape)]
        net.graph.tensors[index].shapeSignature = signature
    net.graph.tensors[index].name = x.name
    return index
