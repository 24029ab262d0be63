"""Finds the CastLike nodes that cast to float16 or bfloat16, which later phases cannot tell from float32.

before:  y = CastLike(x, a float16 tensor)
after:   y = Cast(x, to=FLOAT16)
"""

from collections.abc import Iterator, Mapping

from lanewise.errors import refusing
from lanewise.forking import imported
from lanewise.importers.onnx.messages import messages
from lanewise.importers.onnx.subgraphs import own_names, subgraphs

HALF, BFLOAT = _HALVES = messages.TensorProto.FLOAT16, messages.TensorProto.BFLOAT16


def with_half_casts(model: messages.ModelProto) -> messages.ModelProto:
    """Inferring types is slow, so it is done only for a model that may need it."""
    graphs = list(_graphs(model.graph))
    if any(_is_cast_like(node) for graph in graphs for node in graph.node) and any(map(_makes_half, graphs)):
        with refusing("the model's types cannot be inferred"):
            model = imported("onnx.shape_inference").infer_shapes(model)
        _replace(model.graph, {})
    return model


def _inner_graphs(graph: messages.GraphProto) -> list[messages.GraphProto]:
    return [inner for node in graph.node for attribute in node.attribute for inner in subgraphs(attribute)]


def _graphs(graph: messages.GraphProto) -> Iterator[messages.GraphProto]:
    yield graph
    for inner in _inner_graphs(graph):
        yield from _graphs(inner)


def _is_cast_like(node: messages.NodeProto) -> bool:
    return node.op_type == "CastLike" and node.domain in ("", "ai.onnx") and len(node.input) == 2


def _declared_halves(graph: messages.GraphProto) -> dict[str, int]:
    """The type of each tensor that has one of the two."""
    values = [*graph.input, *graph.value_info, *graph.output]
    stored = [*graph.initializer, *[sparse.values for sparse in graph.sparse_initializer]]
    types = [(value.name, value.type.tensor_type.elem_type) for value in values]
    types += [(tensor.name, tensor.data_type) for tensor in stored]
    return {name: code for name, code in types if code in _HALVES}


def _makes_half(graph: messages.GraphProto) -> bool:
    return bool(_declared_halves(graph)) or any(
        attribute.t.data_type in _HALVES
        or (attribute.name.endswith(("to", "type")) and attribute.i in _HALVES)
        for node in graph.node
        for attribute in node.attribute
    )


def _replace(graph: messages.GraphProto, outer_halves: Mapping[str, int]) -> None:
    own = own_names(graph)
    halves = {name: code for name, code in outer_halves.items() if name not in own} | _declared_halves(graph)
    for node in graph.node:
        if _is_cast_like(node) and node.input[1] in halves:
            node.op_type = "Cast"
            node.attribute.add(name="to", type=messages.AttributeProto.INT, i=halves[node.input[1]])
            del node.input[1]
    for inner in _inner_graphs(graph):
        _replace(inner, halves)
