"""The bodies of If, Loop and Scan."""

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
