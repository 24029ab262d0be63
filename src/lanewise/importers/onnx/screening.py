"""Looks through a whole ONNX file for what is broken or over a limit, whatever its operators are.

The reader stops at the first thing that it cannot run. A file must pass this before another engine gets it.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

import onnx
from onnx import helper, numpy_helper

from lanewise.errors import ModelError, refusing
from lanewise.graph.limits import MOST_AXES, check_shape, check_window_size, require_within
from lanewise.graph.node import made_from
from lanewise.importers.locations import ExternalData
from lanewise.importers.onnx.functions import inlined
from lanewise.importers.onnx.messages import IMPLIED_OPSETS
from lanewise.importers.onnx.subgraphs import captured_names, given_names, subgraphs, with_bodies
from lanewise.importers.onnx.tensors import element_type, read_sparse_tensor, read_tensor
from lanewise.importers.parts.ordering import running_order
from lanewise.importers.rules.operation import Operation
from lanewise.snapshots import Contents

_WINDOW_LIMITS = {
    "kernel_shape": "filter_size",
    "strides": "stride",
    "dilations": "stride",
    "pads": "padding",
}
_FILTERS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "FusedConv": 1, "QLinearConv": 3}  # which input
_INFERRED_TOO_STRICTLY = {"DFT", "STFT"}  # exporters leave out the last axis of a real signal


def screen_onnx(data: Contents, external_data: ExternalData, supplied: Collection[str] = ()) -> None:
    """`supplied` names the weights that the caller has in memory, so that their files need not exist."""
    with refusing("the model is damaged"):
        model = onnx.ModelProto.FromString(bytes(data))
        for function in model.functions:  # even one that nothing calls may name a file
            attributes = [*function.attribute_proto, *[a for node in function.node for a in node.attribute]]
            _check_weights(_attribute_weights(attributes), external_data)
        model = inlined(model)
        for domain in IMPLIED_OPSETS.keys() - {entry.domain for entry in model.opset_import}:
            model.opset_import.add(domain=domain, version=IMPLIED_OPSETS[domain])
        require_within("nodes", sum(1 for _ in with_bodies(model.graph.node)), "the model has {} nodes")
        _check_weights(_weights(model.graph, supplied), external_data)
        _check_graph(model.graph, ())
        _check_sizes(model.graph, {})
        _leave_out_data(model)
        _check_sizes(onnx.shape_inference.infer_shapes(model, data_prop=True).graph, {})
        _check_sizes(_with_inferred_shapes(model), {})


_StoredTensor = onnx.TensorProto | onnx.SparseTensorProto


def _weights(graph: onnx.GraphProto, supplied: Collection[str] = ()) -> Iterator[_StoredTensor]:
    yield from [tensor for tensor in graph.initializer if tensor.name not in supplied]
    yield from graph.sparse_initializer
    for node in graph.node:
        yield from _attribute_weights(node.attribute)


def _attribute_weights(attributes: Iterable[onnx.AttributeProto]) -> Iterator[_StoredTensor]:
    for attribute in attributes:
        yield from [getattr(attribute, name) for name in ("t", "sparse_tensor") if attribute.HasField(name)]
        yield from attribute.tensors
        yield from attribute.sparse_tensors
        for graph in subgraphs(attribute):
            yield from _weights(graph)


def _check_weights(weights: Iterable[_StoredTensor], external_data: ExternalData) -> None:
    total = 0
    for tensor in weights:
        check_shape(tensor.dims)
        total += math.prod(tensor.dims)
        require_within("memory_bytes", total, "the weights have {} elements or more")
        if isinstance(tensor, onnx.SparseTensorProto):
            read_sparse_tensor(tensor, external_data)
        else:
            array = read_tensor(tensor, external_data)
            if tensor.data_location == tensor.EXTERNAL and array.size <= 2 * MOST_AXES:
                # Its values may decide a shape, and shape inference reads no files.
                stored = array.astype(element_type(tensor.data_type))
                tensor.CopyFrom(numpy_helper.from_array(stored, tensor.name))


def _check_graph(graph: onnx.GraphProto, outer: Iterable[str]) -> None:
    """Also puts the nodes in an order in which they can run."""
    operations = []
    for node in graph.node:
        label = _label(node)
        captured = [name for attribute in node.attribute for name in captured_names(attribute)]
        operations.append(Operation(node.op_type, label, (*node.input, *captured), tuple(node.output)))
        with made_from(label):
            for attribute in node.attribute:
                if attribute.name in _WINDOW_LIMITS and node.op_type != "Pad":
                    check_window_size(
                        _WINDOW_LIMITS[attribute.name], max(map(abs, attribute.ints), default=0)
                    )
                for inner in subgraphs(attribute):
                    _check_graph(inner, captured_names(attribute))
    results = [value.name for value in graph.output] + [name for node in graph.node for name in node.output]
    order = running_order(operations, {*outer, *given_names(graph)}, results)
    places = {operation.outputs: place for place, operation in enumerate(order)}
    graph.node.sort(key=lambda node: places.get(tuple(node.output), len(places)))


def _with_inferred_shapes(model: onnx.ModelProto) -> onnx.GraphProto:
    """Inference overlooks every fault after an operator that it does not know, so those are cut out first."""
    graph = model.graph
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
    typed = given_names(graph) - {x.values.name for x in graph.sparse_initializer}
    nodes, inputs = [], [*graph.input]
    for node in graph.node:
        if _is_known(node, opsets) and typed.issuperset(filter(None, node.input)):
            nodes.append(node)
            typed.update(node.output)
            continue
        for name in node.output:
            if name in declared and declared[name].tensor_type.elem_type:
                inputs.append(helper.make_value_info(name, declared[name]))
                typed.add(name)
    for axis in [axis for value in inputs for axis in value.type.tensor_type.shape.dim if axis.dim_value < 0]:
        axis.Clear()  # some exporters write -1 for an open size

    def inferred(nodes: list[onnx.NodeProto], strict: bool) -> onnx.GraphProto:
        # The outputs are left out: runtimes forgive a declared shape that is wrong.
        known = helper.make_graph(nodes, "known", inputs, [], graph.initializer)
        cut_out = helper.make_model(known, opset_imports=model.opset_import)
        return onnx.shape_inference.infer_shapes(cut_out, strict_mode=strict).graph

    # Some operators, such as tree ensembles, leave a result without a type. Its readers must go too.
    has_type = {value.name for value in inferred(nodes, strict=False).value_info if value.type.ByteSize()}
    typed, checked = {*[x.name for x in inputs], *[x.name for x in graph.initializer]}, []
    for node in nodes:
        if typed.issuperset(filter(None, node.input)):
            checked.append(node)
            typed.update(has_type.intersection(node.output))
    with refusing("the model is inconsistent", onnx.shape_inference.InferenceError):
        return inferred(checked, strict=True)


def _is_known(node: onnx.NodeProto, opsets: dict[str, int]) -> bool:
    """A branch or a loop is not, since a body that is never entered may hold anything."""
    if node.domain not in opsets and node.domain not in ("", "ai.onnx"):
        raise ModelError(f"the model does not import the opset of domain {node.domain!r}")
    version = opsets.get(node.domain, 0)
    if node.op_type in _INFERRED_TOO_STRICTLY or any(map(subgraphs, node.attribute)):
        return False
    if not onnx.defs.has(node.op_type, version, node.domain):
        return False
    return bool(
        onnx.defs.get_schema(node.op_type, version, node.domain).has_type_and_shape_inference_function
    )


def _leave_out_data(model: onnx.ModelProto) -> None:
    """Only a small tensor can decide a shape, and only if a call cannot replace it."""
    replaceable = {value.name for value in model.graph.input} if model.ir_version > 3 else set()
    kept = [tensor for tensor in model.graph.initializer if tensor.name not in replaceable]
    for tensor in kept:
        if math.prod(tensor.dims) > 2 * MOST_AXES:
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
    del model.graph.initializer[:]
    model.graph.initializer.extend(kept)


def _check_sizes(graph: onnx.GraphProto, outer: Mapping[str, list[int]]) -> None:
    shapes = {**outer, **{tensor.name: list(tensor.dims) for tensor in graph.initializer}}
    for value in (*graph.input, *graph.output, *graph.value_info):
        if (tensor := value.type.tensor_type).elem_type:
            with made_from(f"tensor {value.name!r}"):
                shapes[value.name] = [max(axis.dim_value, 1) for axis in tensor.shape.dim]
                check_shape(shapes[value.name], element_type(tensor.elem_type).itemsize)
    for node in graph.node:
        if (position := _FILTERS.get(node.op_type)) and node.input[position:]:
            with made_from(_label(node)):
                check_window_size("filter_size", max(shapes.get(node.input[position], [])[2:], default=0))
        for inner in [inner for attribute in node.attribute for inner in subgraphs(attribute)]:
            _check_sizes(inner, shapes)


def _label(node: onnx.NodeProto) -> str:
    return f"{node.op_type!r} {node.name or next(iter(node.output), '')!r}"
