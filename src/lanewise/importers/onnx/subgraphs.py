"""The bodies of If, Loop and Scan."""

from collections.abc import Iterable, Iterator, Mapping

from lanewise.importers.onnx.messages import messages


def subgraphs(attribute: messages.AttributeProto) -> list[messages.GraphProto]:
    return [attribute.g] if attribute.HasField("g") else list(attribute.graphs)


def with_bodies(nodes: Iterable[messages.NodeProto]) -> Iterator[messages.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in subgraphs(attribute):
                yield from with_bodies(graph.node)


def given_names(graph: messages.GraphProto) -> set[str]:
    """Of its inputs and its weights."""
    stored = [*graph.initializer, *[sparse.values for sparse in graph.sparse_initializer]]
    return {*[value.name for value in graph.input], *[tensor.name for tensor in stored]}


def own_names(graph: messages.GraphProto) -> set[str]:
    return given_names(graph).union(*[node.output for node in graph.node]) - {""}


def rename(graph: messages.GraphProto, names: Mapping[str, str]) -> None:
    """In place, and in the graphs within it too."""
    stored = [*graph.initializer, *[sparse.values for sparse in graph.sparse_initializer]]
    for values in (graph.input, graph.output, graph.value_info, stored):
        for value in values:
            value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            for inner in subgraphs(attribute):
                rename(inner, names)


def captured_names(attribute: messages.AttributeProto) -> list[str]:
    """The tensors that an attribute's graphs read from outside. Protobuf bounds their nesting."""
    names: list[str] = []
    for graph in subgraphs(attribute):
        own, read = own_names(graph) | {""}, [value.name for value in graph.output]
        for node in graph.node:
            read += [*node.input, *[name for inner in node.attribute for name in captured_names(inner)]]
        names += [name for name in dict.fromkeys(read) if name not in own]
    return names
