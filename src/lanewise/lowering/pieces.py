"""Computes a large constant a piece at a time, so that neither it nor its source is ever whole in memory."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lanewise.graph.node import Array, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Reshape, Slice, Transpose
from lanewise.graph.operators.quantised import Conversion, FoldRows, Unpack
from lanewise.shapes.sizes import ceil_div, round_up, specialise
from lanewise.snapshots import PIECE_BYTES, release_pages

_MOST_PIECES = 32  # each one may have to walk over the whole source


class _Derivation(NamedTuple):
    """How a span along one axis of a node follows from the same span along an axis of its source."""

    source: Node
    axis: int
    apply: Callable[[Array, slice], Array]


def in_pieces(node: Node, unit: int = 1) -> Iterator[tuple[slice, Array]]:
    """Spans of the first axis that start at multiples of `unit`, each with its elements."""
    count = min(ceil_div(_size(node), PIECE_BYTES), _MOST_PIECES)
    if count <= 1 or node.varies:
        yield slice(0, None), np.atleast_1d(node.value())
        return
    extent, rows = specialise(node.shape[0]), rows_of(node)
    length = round_up(ceil_div(extent, count), unit)
    for start in range(0, extent, length):
        span = slice(start, start + length)
        yield span, rows(span)
        release_pages()


def rows_of(node: Node) -> Callable[[slice], Array]:
    """Gives any span of a constant's first axis."""
    node.check_effort()
    axis, derivations = 0, []
    while derivation := _derivation_of(node, axis):
        derivations.append(derivation)
        node, axis = derivation.source, derivation.axis
    whole = node.value()

    def rows(span: slice) -> Array:
        piece = _gathered(whole, axis, span)
        for derivation in reversed(derivations):
            piece = derivation.apply(piece, span)
        return piece

    return rows


def _size(node: Node) -> int:
    return specialise(math.prod(node.shape)) * node.dtype.itemsize


def _along(array: Array, axis: int, span: slice) -> Array:
    return array[(slice(None),) * axis + (span,)]


def _gathered(whole: Array, axis: int, span: slice) -> Array:
    """A few columns of a mapped matrix bring in the pages of all its rows, so those are taken in turn."""
    part = _along(whole, axis, span)
    if axis == 0:
        return part
    piece, rows = np.empty(part.shape, part.dtype), ceil_div(PIECE_BYTES * len(whole), whole.nbytes)
    for start in range(0, len(whole), rows):
        piece[start : start + rows] = part[start : start + rows]
        release_pages()
    return piece


def _derivation_of(node: Node, axis: int) -> _Derivation | None:
    op, shape = node.op, specialise(node.shape)
    if isinstance(op, Transpose):
        return _Derivation(node.inputs[0], op.order[axis], lambda piece, _: op.evaluate(piece))
    keeps_axis = (isinstance(op, Slice) and op.axis != axis) or (
        isinstance(op, Unpack | FoldRows) and axis < node.rank - 1
    )
    if keeps_axis:
        return _Derivation(node.inputs[0], axis, lambda piece, _: op.evaluate(piece))
    if isinstance(op, Reshape):
        source, extents = node.inputs[0], (*shape[:axis], -1, *shape[axis + 1 :])
        for same, extent in enumerate(source.shape):
            if extent == shape[axis] and math.prod(source.shape[:same]) == math.prod(shape[:axis]):
                return _Derivation(source, same, lambda piece, _: piece.reshape(extents))
    large = {x for x in node.inputs if _size(x) > PIECE_BYTES // 8}
    if isinstance(op, Map | Conversion) and [x.shape for x in large] == [shape]:
        small = {x: np.broadcast_to(x.value(), shape) for x in node.inputs if x not in large}

        def apply(piece: Array, span: slice) -> Array:
            return op.evaluate(*[_along(small[x], axis, span) if x in small else piece for x in node.inputs])

        return _Derivation(large.pop(), axis, apply)
    return None
