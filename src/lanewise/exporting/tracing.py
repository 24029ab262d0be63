"""A model as one graph whose every shape is known."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np

from lanewise.errors import InputError, UnsupportedError
from lanewise.exporting.interface import CArray
from lanewise.graph.node import Graph, Input
from lanewise.importers.compositions.decompositions import computed_type
from lanewise.program.source import Fallback, Loop, Source, Subgraph, TensorInfo, fits

InputShapes = Mapping[str, Sequence[int]]


def whole_graph(source: Source, shapes: InputShapes) -> tuple[Graph, tuple[CArray, ...], tuple[CArray, ...]]:
    """The graph, its inputs and its outputs, in the model's order. Inputs with defaults keep them."""
    subgraph, names = _only_subgraph(source), [info.name for info in source.inputs]
    if not isinstance(shapes, Mapping):
        raise InputError(f"shapes must be a dict from input name to shape, not {type(shapes).__name__}")
    for name in shapes:
        if name not in names:
            raise InputError(f"the model has no input {name!r}; it takes {', '.join(map(repr, names))}")
    inputs = [
        CArray(info.name, _fixed_shape(info, shapes), computed_type(info.dtype), info.scale, info.zero_point)
        for info in source.inputs
    ]
    nodes = {tensor.name: Input(tensor.name, tensor.shape, tensor.dtype)() for tensor in inputs}
    results = dict(
        zip(subgraph.outputs, subgraph.trace([nodes[name] for name in subgraph.inputs]), strict=True)
    )
    graph = Graph(tuple(nodes.values()), tuple([results[info.name] for info in source.outputs]))
    outputs = [
        CArray(info.name, tuple(map(int, node.shape)), node.dtype, info.scale, info.zero_point)
        for info, node in zip(source.outputs, graph.outputs, strict=True)
    ]
    return graph, tuple(inputs), tuple(outputs)


def _only_subgraph(source: Source) -> Subgraph:
    parts = source.parts(frozenset())
    if slow := {part.operator: part.label for part in reversed(parts) if isinstance(part, Fallback)}:
        listed = "; ".join(f"{operator} (first at {label})" for operator, label in sorted(slow.items()))
        raise UnsupportedError(f"cannot export operators that run only in Python: {listed}")
    if loops := [part.label for part in parts if isinstance(part, Loop)]:
        raise UnsupportedError(f"cannot export a loop, whose trips Python counts: {loops[0]}")
    subgraphs = [part for part in parts if isinstance(part, Subgraph)]
    if deciding := sorted({name for subgraph in subgraphs for name in subgraph.by_value}):
        raise UnsupportedError(
            f"cannot export: the values of {', '.join(map(repr, deciding))} decide shapes, indices or "
            "weights, so they must be constants of the model"
        )
    (subgraph,) = subgraphs
    return subgraph


def _fixed_shape(info: TensorInfo, shapes: InputShapes) -> tuple[int, ...]:
    declared = info.shape
    if info.name not in shapes:
        fixed = tuple([extent for extent in declared or () if isinstance(extent, int)])
        if fixed != declared:
            raise InputError(
                f"input {info.name!r} has the unfixed shape {declared}; choose one with --shape or shapes="
            )
        return fixed
    chosen = given.tolist() if isinstance(given := shapes[info.name], np.ndarray) else given
    if not isinstance(chosen, Sequence) or not all(isinstance(n, Integral) and n > 0 for n in chosen):
        raise InputError(f"the shape of input {info.name!r} must be positive whole numbers, not {chosen!r}")
    shape = tuple(map(int, chosen))
    if declared is not None and not fits(shape, declared):
        raise InputError(f"input {info.name!r} must have shape {declared}, not {shape}")
    return shape
