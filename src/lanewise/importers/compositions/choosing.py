"""Top-k, non-zero and suppression, as both formats have them."""

import math
from collections.abc import Sequence

from lanewise.errors import ModelError
from lanewise.graph.expression import Expression, X, Y, call, in_type
from lanewise.graph.node import FLOAT, INT32, INT64, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Concat, Reshape, Slice, Transpose
from lanewise.graph.operators.ranking import TopPositions, TruePositions
from lanewise.graph.operators.tables import tensor_of
from lanewise.importers.compositions import indexing
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.compositions.shaping import integers
from lanewise.importers.dtypes import BOOL
from lanewise.shapes.sizes import Dim, Shape, fixed

COUNT_AND_POSITIONS = (INT32, INT32)  # the types of what `true_positions` gives


def one_integer(x: Node, what: str = "an input") -> Dim:
    if math.prod(x.shape) != 1:
        raise ModelError(f"{what} must be one number; found shape {x.shape}")
    return integers(x)[0]


def one_float(x: Node) -> Node:
    if math.prod(x.shape) != 1 or x.dtype != FLOAT:
        raise ModelError(f"expected one float32 as a threshold, found {x.dtype} {x.shape}")
    return Reshape(())(x)


def top(x: Node, axis: int, count: Dim, largest: bool = True) -> tuple[Node, Node]:
    """The values and their positions."""
    if axis == x.rank - 1:
        positions = TopPositions(count, largest)(x)
    else:
        to_end = Transpose((*[other for other in range(x.rank) if other != axis], axis))
        positions = to_end.inverse()(TopPositions(count, largest)(to_end(x)))
    return indexing.elements(x, axis, positions).take(x), positions


def candidates(scores: Node, passes: Expression, threshold: Node) -> Node:
    """The scores for `Suppress`. `passes` is a test of the score X against the threshold Y."""
    return Map(call("where", passes, X, math.nan))(scores, one_float(threshold))


def is_kept(positions: Node) -> Node:
    """Of the result of `Suppress`."""
    return Map(in_type(call("less_equal", 0, X), INT32), BOOL)(positions)


def true_positions(x: Node) -> list[Node]:
    """The number of elements that are not zero, and their flat positions, in a tensor of the same shape."""
    length = math.prod(x.shape)
    found = TruePositions()(Reshape((length,))(cast(x, BOOL)))
    return [Slice(0, length, 1)(found), Reshape(x.shape)(Slice(0, 0, length)(found))]


def first_positions(count: Node, positions: Node) -> Node:
    """What `true_positions` has found, once the count is known."""
    return Slice(0, 0, one_integer(count))(Reshape((math.prod(positions.shape),))(positions))


def unravelled(flat: Node, shape: Shape) -> list[Node]:
    """For each axis, the coordinates of these flat positions."""
    coordinates = []
    for extent in reversed(shape[1:]):
        divisor = tensor_of([extent], (), INT32)
        coordinates.append(Map(in_type(call("fmod", X, Y), INT32), INT32)(flat, divisor))
        if fixed(extent) != 1:
            flat = Map(in_type(X / Y, INT32), INT32)(flat, divisor)
    return [flat, *reversed(coordinates)]


def stacked(vectors: Sequence[Node], axis: int) -> Node:
    """As the rows or the columns of an int64 matrix."""
    shape = (*vectors[0].shape, 1) if axis else (1, *vectors[0].shape)
    return Concat(axis)(*[Reshape(shape)(cast(vector, INT64)) for vector in vectors])


def zero_unless(kept: Node, x: Node) -> Node:
    return Map(in_type(call("where", X, Y, 0), x.dtype), x.dtype)(kept, x)
