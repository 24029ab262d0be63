"""Rotary position embeddings: ONNX's operator, and ONNX Runtime's."""

from dataclasses import dataclass

from lanewise.errors import ModelError, UnsupportedError
from lanewise.graph.expression import X, Y, Z, argument, in_type
from lanewise.graph.node import INT64, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Concat, Reshape
from lanewise.importers.compositions.indexing import slices
from lanewise.importers.compositions.shaping import counting, split, unsqueeze
from lanewise.importers.dtypes import FLOATS
from lanewise.importers.onnx.attention import joined_heads, split_heads
from lanewise.importers.onnx.transformers.scores import check_shape, newer_than
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules
from lanewise.shapes.sizes import Dim, fixed, specialise

RULES = Rules()
_REAL_PART, _IMAGINARY_PART = Map(X * Z - Y * argument(3)), Map(X * argument(3) + Y * Z)


@dataclass(frozen=True)
class Rotation:
    """Turns pairs of each head's first features. A pair is two neighbours, or else one from each half."""

    cosines: Node  # (batch or 1, tokens, pairs)
    sines: Node
    is_interleaved: bool

    @classmethod
    def at(cls, positions: Node, cosines: Node, sines: Node, is_interleaved: bool) -> "Rotation":
        """From tables with a row for each position."""
        if cosines.rank != 2 or positions.rank != 2:
            raise ModelError(f"cannot look up positions of shape {positions.shape} in shape {cosines.shape}")
        check_shape("sin_cache", sines, cosines.shape)
        rows = slices(cosines, 0, positions)
        return cls(rows.take(cosines, wraps=False), rows.take(sines, wraps=False), is_interleaved)

    def __call__(self, x: Node) -> Node:
        """For a shape of (batch, heads, tokens, features)."""
        batch, heads, tokens, features = x.shape
        angles, pairs = self.cosines.shape, self.cosines.shape[-1]
        if angles not in ((batch, tokens, pairs), (1, tokens, pairs)) or not 0 < 2 * pairs <= features:
            raise ModelError(f"angles of shape {angles} do not fit heads of shape {x.shape}")
        check_shape("sin_cache", self.sines, angles)
        turned, rest = split(x, 3, (2 * pairs, features - 2 * pairs))
        axis, paired = (4, (pairs, 2)) if self.is_interleaved else (3, (2, pairs))
        halves = split(Reshape((batch, heads, tokens, *paired))(turned), axis, (1, 1))
        operands = *halves, unsqueeze(self.cosines, (1, axis)), unsqueeze(self.sines, (1, axis))
        turned = Reshape(turned.shape)(Concat(axis)(_REAL_PART(*operands), _IMAGINARY_PART(*operands)))
        return turned if fixed(rest.shape[3]) == 0 else Concat(3)(turned, rest)


def positions_from(first: Node, tokens: Dim) -> Node:
    """A row that counts from each element of a column."""
    return Map(in_type(X + Y, INT64), INT64)(first, counting(tokens))


def _rotated(op: Operation, x: Node, heads: int, rotation: Rotation) -> Node:
    by_head = x if x.rank == 4 else split_heads(x, heads)
    turned, pairs = op.integer("rotary_embedding_dim", 0) or by_head.shape[3], rotation.cosines.shape[-1]
    if turned < 2 * pairs and by_head.shape[3] == 2 * pairs:
        raise UnsupportedError(f"cos_cache has {pairs} columns, but rotary_embedding_dim is only {turned}")
    if turned != 2 * pairs:
        raise ModelError(f"cannot turn {turned} features by {pairs} angles")
    return rotation(by_head) if x.rank == 4 else joined_heads(rotation(by_head))


@RULES.add("RotaryEmbedding", types=FLOATS | {INT64})
def standard_rotary(
    op: Operation, x: Node, cosines: Node, sines: Node, positions: Node | None = None
) -> Node:
    is_interleaved = op.integer("interleaved", 0) == 1
    if positions:
        rotation = Rotation.at(positions, cosines, sines, is_interleaved)
    else:
        rotation = Rotation(cosines, sines, is_interleaved)
    return _rotated(op, x, op.integer("num_heads", 0), rotation)


@RULES.add(
    "com.microsoft.RotaryEmbedding",
    types=FLOATS | {INT64},
    limits=newer_than(4, "interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim", "scale"),
)
def rotary(op: Operation, x: Node, positions: Node, cosines: Node, sines: Node, *unused: Node | None) -> Node:
    """A single position is that of the first token. ONNX Runtime's kernels take no notice of `scale`."""
    if x.rank not in (3, 4):
        raise ModelError(f"expected a rank of 3 or 4, found shape {x.shape}")
    if positions.shape in ((), (1,)):
        positions = positions_from(Reshape((1, 1))(positions), x.shape[-2])
    rotation = Rotation.at(positions, cosines, sines, op.integer("interleaved", 0) == 1)
    heads = op.integer("num_heads", 0)
    if not heads and x.rank == 3 and cosines.shape[1]:
        heads = specialise(x.shape[2] // (2 * cosines.shape[1]))
    return _rotated(op, x, heads, rotation)
