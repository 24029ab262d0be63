"""Puts the bodies of a model's local functions in the place of their calls."""

from collections.abc import Iterable
from functools import cache

from lanewise.forking import imported
from lanewise.graph.limits import require_within
from lanewise.importers.onnx.messages import messages
from lanewise.importers.onnx.subgraphs import with_bodies


def inlined(model: messages.ModelProto) -> messages.ModelProto:
    """`onnx.inliner` knows nothing of a function's default attributes, nor keeps the opsets that it imports.

    A default can be filled in only once the call has its caller's attributes, so callers go first.
    """
    if not model.functions:
        return model
    require_within("nodes", _inlined_size(model), "with its functions inlined the model has {} nodes")
    inliner, domains = imported("onnx.inliner"), {entry.domain for entry in model.opset_import}
    imports = {entry.domain: entry for function in model.functions for entry in function.opset_import}
    model.opset_import.extend([entry for domain, entry in imports.items() if domain not in domains])
    while any(function.attribute_proto for function in model.functions):
        _fill_in_defaults(model)
        called = {(node.domain, node.op_type) for f in model.functions for node in with_bodies(f.node)}
        if not (callers := {(f.domain, f.name) for f in model.functions} - called):
            break
        kept = [f for f in model.functions if (f.domain, f.name) not in callers]
        model = inliner.inline_selected_functions(model, sorted(callers))
        del model.functions[:]
        model.functions.extend(kept)
    result: messages.ModelProto = inliner.inline_local_functions(model)
    return result


def _fill_in_defaults(model: messages.ModelProto) -> None:
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    for node in with_bodies(model.graph.node):
        given = {attribute.name for attribute in node.attribute}
        own = defaults.get((node.domain, node.op_type, node.overload), ())
        node.attribute.extend([attribute for attribute in own if attribute.name not in given])


def _inlined_size(model: messages.ModelProto) -> int:
    """Counts nodes without making them: thirty functions that each call the next twice are a billion."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    @cache
    def size_of_call(*key: str) -> int:
        return size(functions[key].node) if key in functions else 1

    def size(nodes: Iterable[messages.NodeProto]) -> int:
        return sum([size_of_call(node.domain, node.op_type, node.overload) for node in with_bodies(nodes)])

    return size(model.graph.node)
