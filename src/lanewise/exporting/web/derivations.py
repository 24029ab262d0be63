"""A constant as a graph that kernels can compute, from those of its sources that are smallest to send."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from lanewise.exporting.web.encodings import Encoding, smallest_encoding
from lanewise.graph.expression import IDENTITY, STRICT, Expression, X, Y, Z, argument, call
from lanewise.graph.node import FLOAT, Array, Input, Node, Operator, constant, topological_order
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.quantised import Dequantise
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.dtypes import EXACT, NATIVE
from lanewise.kernels.winograd import transforms
from lanewise.lowering.filters import WinogradFilters
from lanewise.passes.quantised.expand_dequantise import SHIFTED
from lanewise.passes.support.movement import reshaped, transposed
from lanewise.program.interface import computed_type
from lanewise.shapes.sizes import specialise

_SMALL = 256  # bytes. To send so few costs less than the table of a step that makes them
_SHARING_ALLOWANCE = 1.5  # sources that are a little larger may still pay, as other constants share them
# Kernels give the bits that NumPy gives for these.
_EXACT_FUNCTIONS = {"argument", "literal", "neg", "round", *STRICT, *STRICT.values()}
_EXPANDERS = Reshape, Transpose, Slice, Gather, Broadcast, Pad, Concat, WinogradFilters


class Derivations:
    """`inputs` collects what the graphs that it has built must be given."""

    def __init__(self) -> None:
        self.inputs: dict[Node, Array] = {}
        self._sources: dict[Hashable, dict[Hashable, Node]] = {}
        self._encodings: dict[Hashable, Encoding] = {}
        self._computed: dict[Hashable, Node] = {}

    def sources(self, result: Node) -> dict[Hashable, int]:
        """The constants to send for it, by key, with their sizes in bytes."""
        for node in topological_order([result]):
            if node.key() not in self._sources:
                self._sources[node.key()] = self._choose_sources(node)
        return {key: self._encoding(node).size for key, node in self._sources[result.key()].items()}

    def computed(self, result: Node) -> Node:
        sources = self.sources(result)
        needed = {result.key()}
        for node in reversed(order := topological_order([result])):
            if node.key() in needed and node.key() not in sources:
                needed.update([x.key() for x in node.inputs])
        for node in order:
            if node.key() in needed and node.key() not in self._computed:
                self._computed[node.key()] = self._compute(node)
        return self._computed[result.key()]

    def _choose_sources(self, node: Node) -> dict[Hashable, Node]:
        own, size = {node.key(): node}, _bytes(node)
        if size <= _SMALL or not _is_derivable(node):
            return own
        found = {key: x for input in node.inputs for key, x in self._sources[input.key()].items()}
        total = sum([self._encoding(x).size for x in found.values()])
        return found if isinstance(node.op, _EXPANDERS) or total < size * _SHARING_ALLOWANCE else own

    def _encoding(self, node: Node) -> Encoding:
        if node.key() not in self._encodings:
            self._encodings[node.key()] = smallest_encoding(
                np.asarray(node.value(), computed_type(node.dtype), order="C")
            )
        return self._encodings[node.key()]

    def _compute(self, node: Node) -> Node:
        if node.key() in self._sources[node.key()]:
            arrays, decode = self._encoding(node)
            inputs = [Input("source", array.shape, array.dtype)() for array in arrays]
            self.inputs.update(zip(inputs, arrays, strict=True))
            return decode(*inputs)
        op, inputs = node.op, [self._computed[x.key()] for x in node.inputs]
        if isinstance(op, Map):
            return Map(op.expression.fold(_strict), op.element)(*inputs)
        if isinstance(op, Dequantise):
            return SHIFTED(*inputs)
        if isinstance(op, WinogradFilters):
            return _winograd_filters(op, inputs[0])
        return _moved(op, inputs)


def _bytes(node: Node) -> int:
    return specialise(math.prod(node.shape)) * node.dtype.itemsize


def _is_derivable(node: Node) -> bool:
    op, types = node.op, {computed_type(x.dtype) for x in (node, *node.inputs)}
    if not all(map(_bytes, node.inputs)):
        return False
    if isinstance(op, Map):
        is_in_float = op.expression == IDENTITY or FLOAT in [x.dtype for x in (node, *node.inputs)]
        is_exact = all(term.function in _EXACT_FUNCTIONS for term in op.expression.terms())
        return is_in_float and is_exact and types | {node.dtype} <= EXACT
    return types <= EXACT if isinstance(op, Dequantise) else isinstance(op, _EXPANDERS) and types <= NATIVE


def _strict(term: Expression, operands: list[Expression]) -> Expression:
    return call(STRICT.get(term.function, term.function), *operands) if operands else term


def _moved(op: Operator, inputs: Sequence[Node]) -> Node:
    """A view is taken before arithmetic, so that one kernel call reads a source and writes its result."""
    x = inputs[0]
    if isinstance(op, Slice) and (op.count, op.step) == (x.shape[op.axis], 1):
        return x
    if isinstance(op, Reshape | Transpose | Slice) and isinstance(x.op, Map) and _has_whole_operand(x):
        return x.op(*[_moved(op, [y if y.shape == x.shape else Broadcast(x.shape)(y)]) for y in x.inputs])
    if isinstance(op, Reshape):
        return reshaped(x, op.extents)
    return transposed(x, op.order) if isinstance(op, Transpose) else op(*inputs)


def _has_whole_operand(x: Node) -> bool:
    return any(y.shape == x.shape for y in x.inputs)


def _winograd_filters(op: WinogradFilters, weights: Node) -> Node:
    """One axis of the filters and then the other, with the output channels as lanes."""
    (outputs, depth), span = specialise(weights.shape[:2]), op.size + 2
    matrix = transforms(op.size, weights.dtype != FLOAT).filters
    x = Reshape((3, 3, depth * outputs))(Transpose((2, 3, 1, 0))(weights))
    total = Map(X * Y + Z * argument(3) + argument(4) * argument(5))
    for axis in range(2):
        columns = [constant(column.reshape(-1, *[1] * (2 - axis)), FLOAT) for column in matrix.T]
        x = total(*[factor for tap in range(3) for factor in (Slice(axis, tap, 1)(x), columns[tap])])
    x = Transpose((0, 2, 1))(Reshape((span**2, depth, outputs))(x))
    if op.outputs > outputs:
        x = Pad(((0, 0), (0, op.outputs - outputs), (0, 0)))(x)
    return cast(Reshape(op.shape(weights))(x), weights.dtype)
