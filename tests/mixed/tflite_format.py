"""A generated graph as a TFLite file, and LiteRT's reference kernels as its oracle."""

import numpy as np
import tflite

from tests.mixed.graph import Graph
from tests.support.availability import require_module
from tests.support.tflite_models import LiteNet

NAME = "tflite"
CHANNEL_AXIS, SPATIAL_AXES = 3, (1, 2)
VARIABLE, LSTM = "variable", "UNIDIRECTIONAL_SEQUENCE_LSTM"  # the nodes of `rules/state.py`


def write(graph, any_shape=False):
    """LiteRT resizes an input whatever the file declares, so `any_shape` changes nothing."""
    net = LiteNet()
    if variables := [node for node in graph.all_nodes() if node.kind == VARIABLE]:
        start = net.initialise()
        for node in variables:
            start.assign(_handle(start, node), _tensor(start, node.inputs[0]))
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
    """A function from inputs by name to outputs by name. Its calls are one stream."""
    litert = require_module("ai_edge_litert.interpreter")

    kernels, has_state, interpreter = litert.OpResolverType.BUILTIN_REF, _has_state(model), None

    def run(feeds):
        nonlocal interpreter
        if not (interpreter and has_state):  # a new one has no stale shape or constant of an earlier call
            interpreter = litert.Interpreter(
                model_content=model, experimental_op_resolver_type=kernels, num_threads=1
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


def _has_state(model):
    file = tflite.Model.GetRootAs(model)
    kinds = {file.OperatorCodes(i).BuiltinCode() for i in range(file.OperatorCodesLength())}
    return not kinds.isdisjoint([tflite.BuiltinOperator.CALL_ONCE, getattr(tflite.BuiltinOperator, LSTM)])


def _output(interpreter, detail):
    if 0 in detail["shape"]:  # `get_tensor` refuses an empty result of a size found at run time
        return np.zeros(detail["shape"], detail["dtype"])
    return interpreter.get_tensor(detail["index"])


class _Indices(dict):
    """Of the tensors of one subgraph, each added when it is first asked for."""

    def __init__(self, net):
        self._net = net

    def __missing__(self, x):
        self[x] = _tensor(self._net, x)
        return self[x]


def _fill(net, graph):
    """Gives the indices of the outputs."""
    indices = _Indices(net)
    net.graph.inputs = [indices[x] for x in graph.inputs]
    _add_nodes(net, graph.nodes, indices)
    return [indices[y] for y in graph.outputs]


def _add_nodes(net, nodes, indices):
    for node in nodes:
        if node.kind == VARIABLE:
            _add_variable(net, node, indices)
            continue
        inputs = [x and indices[x] for x in node.inputs]
        if node.kind == LSTM:
            states = _lstm_states(net, node)
            net.lstm(inputs[0], inputs[1:5], inputs[5:9], inputs[9:], states, outputs=0, **node.attributes)
        else:
            fields = {
                name: _subgraph(net, value) if isinstance(value, Graph) else value
                for name, value in node.attributes.items()
            }
            net.add(node.kind, *inputs, outputs=0, **fields)
        net.graph.operators[-1].outputs = [indices[y] for y in node.outputs]
        if node.kind == "STABLEHLO_GATHER" and not node.outputs[0].samples:  # LiteRT trusts the declared rank
            rank = node.inputs[1].rank - 1 + len(node.attributes["offsetDims"])
            net.graph.tensors[indices[node.outputs[0]]].shape = [1] * rank


def _add_variable(net, node, indices):
    (body,) = node.bodies
    (old,), (new, *results) = body.inputs, body.outputs
    # LiteRT gives what it reads the variable's shape only if the file declares none.
    indices[old] = net.read(_handle(net, node), dtype=old.dtype, grid=old.grid and old.grid[:2])
    _add_nodes(net, body.nodes, indices)
    net.assign(_handle(net, node), indices[new])
    for y, result in zip(node.outputs, results, strict=True):
        indices[y] = indices[result]
        net.graph.tensors[indices[y]].name = y.name


def _handle(net, node):
    return net.handle(node.outputs[0].name)


def _lstm_states(net, node):
    (x, weights, *_), (y,) = node.inputs, node.outputs
    shape = x.shape[1 if node.attributes["timeMajor"] else 0], weights.shape[0]
    if not y.grid:
        return net.variable(shape), net.variable(shape)
    return net.variable(shape, y.dtype, y.grid[:2]), net.variable(shape, np.int16, (2.0**-11, 0))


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
