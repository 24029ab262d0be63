"""A generated graph as an ONNX file, and ONNX Runtime as its oracle."""

import onnx
from onnx import helper, numpy_helper

from tests.mixed.graph import Graph, TensorList
from tests.support.onnx_models import runtime_session

NAME, OPSET = "onnx", 23
CHANNEL_AXIS, SPATIAL_AXES = 1, (2, 3)

element_type = helper.np_dtype_to_tensor_dtype


def write(graph, any_shape=False):
    """With `any_shape`, the file also takes shapes that no sample has, as later trips of a loop need."""
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
    proto = _graph(graph, set(), declares_shapes=not any_shape)
    return helper.make_model(proto, opset_imports=opsets, ir_version=10).SerializeToString()


def oracle(model):
    """A function from inputs by name to outputs by name."""
    return runtime_session(onnx.load_from_string(model))


def _graph(graph, outer_constants, declares_shapes=False):
    read = [x for node in graph.nodes for x in node.inputs if x] + graph.outputs
    constants = [x for x in dict.fromkeys(read) if x.is_stored and x not in outer_constants]
    nodes = [_node(node, outer_constants | set(constants)) for node in graph.nodes]
    inputs = [_info(x, declares_shapes, declares_scalars=True) for x in graph.inputs]
    initializers = [numpy_helper.from_array(x.arrays[0], x.name) for x in constants]
    return helper.make_graph(nodes, "mixed", inputs, [_info(y, False) for y in graph.outputs], initializers)


def _node(node, constants):
    domain, _, kind = node.kind.rpartition(".")
    attributes = {
        name: _graph(value, constants) if isinstance(value, Graph) else value
        for name, value in node.attributes.items()
    }
    if kind == "Scan":  # ONNX Runtime needs the ranks of its results
        for info, y in zip(attributes["body"].output, node.attributes["body"].outputs, strict=True):
            info.CopyFrom(helper.make_tensor_value_info(y.name, element_type(y.dtype), [None] * y.rank))
    if "value" in attributes:
        attributes["value"] = numpy_helper.from_array(attributes["value"])
    inputs, outputs = [x.name if x else "" for x in node.inputs], [y.name for y in node.outputs]
    return helper.make_node(kind, inputs, outputs, outputs[0], domain=domain, **attributes)


def _info(x, with_shape, declares_scalars=False):
    if isinstance(x, TensorList):
        return helper.make_tensor_sequence_value_info(x.name, element_type(x.dtype), None)
    with_shape = with_shape or (declares_scalars and x.rank == 0)
    shape = [None if axis in x.open_axes else n for axis, n in enumerate(x.shape)] if with_shape else None
    return helper.make_tensor_value_info(x.name, element_type(x.dtype), shape)
