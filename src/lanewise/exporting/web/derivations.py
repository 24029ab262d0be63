"""A constant as a graph that kernels can compute, from those of its sources that are smallest to send."""

import itertools
import math
from collections.abc import Hashable

import numpy as np

from lanewise.exporting.web.encodings import Encoding, smallest_encoding
from lanewise.exporting.web.filter_transform import winograd_filters
from lanewise.exporting.web.moves import moved, undone
from lanewise.graph.expression import IDENTITY, STRICT, Expression, call
from lanewise.graph.node import FLOAT, Array, Input, Node, topological_order
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.quantised import Dequantise
from lanewise.importers.dtypes import EXACT, NATIVE
from lanewise.lowering.filters import WinogradFilters
from lanewise.passes.quantised.expand_dequantise import SHIFTED
from lanewise.program.interface import computed_type
from lanewise.shapes.sizes import specialise

_SMALL = 256  # bytes. To send so few costs less than the table of a step that makes them
_SHARING_ALLOWANCE = 1.5  # sources that are a little larger may still pay, as other constants share them
_PADDING_ALLOWANCE = 1.05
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

    def read_from(self, result: Node, packed: Array) -> bool:
        """If the constant only rearranges its one source, that is now read from it, as it is packed."""
        chain, sources = [result], self.sources(result)
        while isinstance(chain[-1].op, Reshape | Transpose | Pad) and chain[-1].key() not in sources:
            chain.append(chain[-1].inputs[0])
        if (size := sources.get(chain[-1].key())) is None or len(packed) > size * _PADDING_ALLOWANCE:
            return False
        x = Input("source", result.shape, result.dtype)()
        self.inputs[x] = packed.view(result.dtype).reshape(specialise(result.shape))
        for node, input in itertools.pairwise(chain):
            x = undone(node.op, x, input.shape)
        self._computed[chain[-1].key()] = x
        return True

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
            return winograd_filters(op, inputs[0])
        return moved(op, inputs)


def _bytes(node: Node) -> int:
    return specialise(math.prod(node.shape)) * node.dtype.itemsize


def _is_derivable(node: Node) -> bool:
    op, types = node.op, {computed_type(x.dtype) for x in (node, *node.inputs)}
    if not all(map(_bytes, node.inputs)):
        return False
    if isinstance(op, Map):
        is_in_float = op.expression == IDENTITY or FLOAT in [x.dtype for x in (node, *node.inputs)]
        is_exact = all(term.function in _EXACT_FUNCTIONS for term in op.expression.terms())
        return is_in_float and is_exact and types | {node.dtype} <= EXACT and _casts_alike(node, op)
    return types <= EXACT if isinstance(op, Dequantise) else isinstance(op, _EXPANDERS) and types <= NATIVE


def _casts_alike(node: Node, op: Map) -> bool:
    """Beyond int32, kernels saturate and NumPy does what the processor does."""
    if node.dtype == FLOAT or FLOAT not in [computed_type(x.dtype) for x in node.inputs]:
        return True
    return bool(np.abs(Map(op.expression)(*node.inputs).value()).max() < 2**31)


def _strict(term: Expression, operands: list[Expression]) -> Expression:
    return call(STRICT.get(term.function, term.function), *operands) if operands else term
