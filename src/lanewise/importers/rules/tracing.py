"""Runs rules over operations, which builds the graph for one set of input shapes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lanewise.errors import refusing
from lanewise.graph.limits import check_shape
from lanewise.graph.node import Array, Constant, DType, Node, made_from, topological_order
from lanewise.graph.operators.quantised import Dequantise
from lanewise.graph.operators.tables import Tabulated
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Build
from lanewise.importers.rules.shape_arithmetic import fold_sizes
from lanewise.shapes.sizes import holds_sizes

_SHAPE_SIZED, _QUICK = 32, 1 << 16  # elements
_LONG_CHAIN = 32  # nodes


@dataclass(frozen=True, slots=True, eq=False)
class BoundRule:
    """An operation, with the function that builds its nodes and the types of its results."""

    operation: Operation
    build: Build
    results: Sequence[DType]
    types: Mapping[str, DType] = field(default_factory=dict)  # to which inputs are cast first

    def apply(self, values: dict[str, Node]) -> None:
        operation = self.operation
        with made_from(operation.label), refusing("invalid inputs or attributes"):
            typed = {name: cast(values[name], dtype) for name, dtype in self.types.items()}
            inputs = [typed.get(name, values[name]) if name else None for name in operation.inputs]
            built = self.build(operation, *inputs)
            nodes = (built,) if isinstance(built, Node) else built
            for position, name in enumerate(operation.outputs):
                if name:
                    node = nodes[position]
                    check_shape(node.shape, node.dtype.itemsize)
                    values[name] = _folded(node, self.results[position]) if node.is_constant else node


def _folded(node: Node, dtype: DType) -> Node:
    """Evaluates a small constant now. Left lazy, a chain of shape arithmetic would take quadratic time."""
    node = cast(node, dtype)
    if not node.inputs or holds_sizes(node.shape):
        return node
    if _is_small(node, depth=3):
        return fold_sizes(node) if node.varies else Constant(_evaluated(node))()
    if math.prod(node.shape) <= _QUICK and len(topological_order([node])) > _LONG_CHAIN:
        return Constant(node.value())()
    return node


def _is_small(node: Node, depth: int) -> bool:
    if holds_sizes(node.shape) or math.prod(node.shape) > _SHAPE_SIZED:
        return False
    if node.op.effort(node) > _QUICK or isinstance(node.op, Dequantise):  # a product needs its integers
        return False
    if node.varies and isinstance(node.op, Tabulated) and node.rank > 1:  # folding would specialise its sizes
        return False
    return all(depth and _is_small(source, depth - 1) for source in node.inputs)


def _evaluated(node: Node) -> Array:
    return np.asarray(node.op.evaluate(*map(_evaluated, node.inputs)))


@dataclass(frozen=True)
class Tracer:
    """The `Trace` of a subgraph."""

    inputs: tuple[str, ...]
    constants: dict[str, Node]
    bound_rules: Sequence[BoundRule]
    outputs: Mapping[str, DType]

    def __call__(self, inputs: Sequence[Node]) -> list[Node]:
        values = self.constants | dict(zip(self.inputs, inputs, strict=True))
        for bound in self.bound_rules:
            bound.apply(values)
        results = []
        for name, dtype in self.outputs.items():
            with made_from(*values[name].origin):
                results.append(cast(values[name], dtype))
        return results
