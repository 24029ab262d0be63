"""The bodies of If, Loop and Scan, and of local functions."""

from collections.abc import Iterable
from functools import cache

from lanewise.importers.onnx.messages import messages


def subgraphs(attribute: messages.AttributeProto) -> list[messages.GraphProto]:
    return [attribute.g] if attribute.HasField("g") else list(attribute.graphs)


def captured_names(attribute: messages.AttributeProto) -> list[str]:
    """The tensors that an attribute's graphs read from outside. Protobuf bounds their nesting."""
    names: list[str] = []
    for graph in subgraphs(attribute):
        own = {"", *[value.name for value in graph.input], *[tensor.name for tensor in graph.initializer]}
        read = [value.name for value in graph.output]
        for node in graph.node:
            own.update(node.output)
            read += [*node.input, *[name for inner in node.attribute for name in captured_names(inner)]]
        names += [name for name in dict.fromkeys(read) if name not in own]
    return names


def inlined_size(model: messages.ModelProto) -> int:
    """Counts nodes without making them: thirty functions that each call the next twice are a billion."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    @cache
    def size_of_call(*key: str) -> int:
        return size(functions[key].node) if key in functions else 1

    def size(nodes: Iterable[messages.NodeProto]) -> int:
        return sum(
            size_of_call(node.domain, node.op_type, node.overload)
            + sum(size(graph.node) for attribute in node.attribute for graph in subgraphs(attribute))
            for node in nodes
        )

    return size(model.graph.node)
