"""Two matrix products with a softmax between them become one operator, and the scores are never stored.

MatMul(queries * scale, keys) -> Maps -> Softmax -> Maps -> MatMul(values)   becomes   Attention

The Maps are whatever scales, biases, masks or caps the model applies. Nothing else may read the scores.
"""

import math
from collections import Counter
from collections.abc import Sequence

from lanewise.graph.expression import IDENTITY, Expression, X, Y, argument
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.movement import Broadcast, Reshape, Transpose
from lanewise.graph.operators.rowwise import Attention, Softmax
from lanewise.graph.traversal import Readers
from lanewise.passes.simplify.merge_maps import needs_no_cast
from lanewise.passes.support.movement import reshaped, transposed
from lanewise.passes.support.rewriting import standing_for
from lanewise.shapes.matching import same_shape
from lanewise.shapes.sizes import Shape, fixed

_LONGEST_CHAIN = 8  # nodes on either side of the softmax, or before a product
_DEEPEST_MASK = 3  # in Maps
_CHEAP_AND_EXACT = frozenset({"argument", "literal", "add", "sub", "less", "less_equal", "equal", "where"})
_SCALINGS = (Map(X * Y), Map(X / Y))


def recognise_attention(node: Node, op: MatMul, readers: Readers) -> Node | None:
    left, right = node.inputs
    if right.op == _swap(right.rank) and readers[right] == 1:  # as convolutional models have it
        found = _attention(node, right.inputs[0], _swapped(left), readers)
        if found:
            return _swapped(found)
    return _attention(node, left, right, readers)


def _swap(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


def _swapped(x: Node) -> Node:
    return transposed(x, _swap(x.rank).order)


def _attention(node: Node, weights: Node, values: Node, readers: Readers) -> Node | None:
    weighting = _private_chain(weights, Softmax, readers)
    if not weighting or weighting[0].op != Softmax((weighting[0].rank - 1,)):
        return None
    scoring = _private_chain(weighting[0].inputs[0], MatMul, readers)
    if not scoring or scoring[0].inputs[1].is_constant or values.is_constant:  # weights are better packed
        return None
    product, batch = scoring[0], weights.shape[:-2]
    features = (product.inputs[0].shape[-1], values.shape[-1])
    if 0 in (*node.shape, *weights.shape) or None in map(fixed, features) or node.shape[:-2] != batch:
        return None

    operands = _ScoreOperands(batch)
    queries, score = _unscaled(product.inputs[0], IDENTITY, operands, readers)
    keys, score = _unscaled(product.inputs[1], score, operands, readers)
    op = Attention(operands.composed(scoring, score), operands.composed(weighting, IDENTITY))
    matrices = [operands.rebatched(x, product) for x in (queries, _swapped(keys))]
    result = standing_for(op(*matrices, values, *operands.nodes), *scoring, *weighting, node)
    return reshaped(result, (*batch, *result.shape[-2:]))


def _private_chain(end: Node, kind: type, readers: Readers) -> list[Node]:
    """A node of this kind, then the Maps and Reshapes that lead to `end`, if no other node reads any."""
    chain: list[Node] = []

    def visit(node: Node, limit: int) -> bool:
        """Whether the node is on the chain. The first that is found of its kind starts the chain."""
        if node in chain:
            return True
        if node.is_constant or not limit or not same_shape(node.shape[-2:], end.shape[-2:]):
            return False
        if math.prod(node.shape) != math.prod(end.shape):
            return False
        if isinstance(node.op, Reshape) or (
            isinstance(node.op, Map) and (node.dtype == FLOAT or needs_no_cast(node))
        ):
            belongs = sum([visit(x, limit - 1) for x in dict.fromkeys(node.inputs)]) > 0
        else:
            belongs = isinstance(node.op, kind) and not chain
        if belongs:
            chain.append(node)
        return belongs

    visit(end, _LONGEST_CHAIN)
    reads = Counter([end, *[x for node in chain[1:] for x in node.inputs]])
    return chain if len(chain) <= _LONGEST_CHAIN and all(reads[x] == readers[x] for x in chain) else []


class _ScoreOperands:
    """Collects what the expressions read besides the score or the probability."""

    def __init__(self, batch: Shape) -> None:
        self.batch = batch
        self.nodes: list[Node] = []

    def added(self, x: Node) -> Expression:
        if isinstance(x.op, Map) and _is_outer_formula(x):
            return x.op.expression.substitute(list(map(self.added, x.inputs)))
        if x not in self.nodes:
            self.nodes.append(x)
        return argument(1 + self.nodes.index(x))

    def composed(self, chain: Sequence[Node], first: Expression) -> Expression:
        """The chain as one expression, given one for its first node."""
        terms = {chain[0]: first}
        for node in chain[1:]:
            arguments = [terms.get(x) or self.added(self.rebatched(x, node)) for x in node.inputs]
            terms[node] = (
                node.op.expression.substitute(arguments) if isinstance(node.op, Map) else arguments[0]
            )
        return terms[chain[-1]]

    def rebatched(self, x: Node, reader: Node) -> Node:
        """A model may regroup the axes of the batch along the way, as around a mask for each window."""
        if reader.shape[:-2] == self.batch:
            return x
        matrix = (1, 1, *x.shape)[-2:]
        if all(fixed(extent) == 1 for extent in x.shape[:-2]):
            return reshaped(x, matrix)
        whole = (*reader.shape[:-2], *matrix)
        return reshaped(x if x.shape == whole else Broadcast(whole)(x), (*self.batch, *matrix))


def _is_outer_formula(x: Node, limit: int = _DEEPEST_MASK) -> bool:
    """Whether each element follows cheaply from numbers of its query and of its key, as in a causal mask."""
    if not (isinstance(x.op, Map) and limit and x.dtype == FLOAT) or _is_line(x):
        return False
    is_cheap = all(term.function in _CHEAP_AND_EXACT for term in x.op.expression.terms())
    return is_cheap and all(_is_line(y) or _is_outer_formula(y, limit - 1) for y in x.inputs)


def _is_line(x: Node) -> bool:
    return x.dtype == FLOAT and 1 in map(fixed, (1, 1, *x.shape)[-2:])


def _unscaled(
    x: Node, score: Expression, operands: _ScoreOperands, readers: Readers, limit: int = _LONGEST_CHAIN
) -> tuple[Node, Expression]:
    """A factor of the scores without the numbers that scale it, and the score scaled by those instead."""
    if x.is_constant or readers[x] > 1 or not limit:
        return x, score
    if isinstance(x.op, Transpose | Reshape):
        source, score = _unscaled(x.inputs[0], score, operands, readers, limit - 1)
        return x if source is x.inputs[0] else x.op(source), score
    if isinstance(x.op, Map) and x.op in _SCALINGS:
        source, factor = x.inputs
        if source.is_constant and x.op == _SCALINGS[0]:
            source, factor = factor, source
        if (
            factor.is_constant
            and set(map(fixed, factor.shape)) <= {1}
            and (source.shape, source.dtype) == (x.shape, FLOAT)
        ):
            score = x.op.expression.substitute([score, operands.added(reshaped(factor, ()))])
            return _unscaled(source, score, operands, readers, limit - 1)
    return x, score
