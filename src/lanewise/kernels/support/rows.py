"""The walk along the rows of a strided tensor, for kernels that reduce each row to a number."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from lanewise.codegen.builder import Carried
from lanewise.codegen.values import Index, Pointer, Vector
from lanewise.graph.node import FLOAT, DType
from lanewise.graph.operators.arithmetic import Reduce, ReduceKind
from lanewise.kernels.support.strided import UNKNOWN, KnownExtent, Nest, Strided

_COMBINE: dict[str, Callable[[Vector, Vector], Vector]] = {
    "sum": Vector.__add__,
    "prod": Vector.__mul__,
    "max": Vector.at_least,
    "min": Vector.at_most,
}
_CHAINS = 4  # independent totals, to hide the latency of combining


def first_lanes(value: Vector, count: int, others: float) -> Vector:
    picks = [lane if lane < count else value.lanes + lane for lane in range(value.lanes)]
    return value if count == value.lanes else value.shuffle(picks, value.like(others))


def combined_lanes(kind: ReduceKind, value: Vector) -> Vector:
    """The total of all lanes, in each of them."""
    distance = value.lanes
    while distance := distance // 2:
        value = _COMBINE[kind](value, value.shuffle([lane ^ distance for lane in range(value.lanes)]))
    return value


def across_lanes(vectors: list[Vector], combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """All lanes of vector i combined, in lane i. Every position has the same order, and so rounds alike."""
    lanes, distance = vectors[0].lanes, 1
    vectors = vectors + vectors[-1:] * (lanes - len(vectors))
    while distance < lanes:
        own = [lanes + lane if lane & distance else lane for lane in range(lanes)]
        across = [pick ^ distance for pick in own]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [combine(a.shuffle(own, b), a.shuffle(across, b)) for a, b in pairs]
        distance *= 2
    return vectors[0]


class RowAxes(NamedTuple):
    """A nest has `kept` axes that tell rows apart, `reduced` axes along them, then one that fills vectors.

    That last axis lies along the rows if `across_lanes`. Otherwise each lane has a row of its own.
    """

    kept: int
    reduced: int
    columns: KnownExtent
    across_lanes: bool

    @property
    def rank(self) -> int:
        return self.kept + self.reduced + 1

    def walk(self, nest: Nest) -> Iterator["Rows"]:
        for outer in nest.places(range(self.kept)):
            if self.across_lanes:
                yield Rows(self, nest, outer, column=0, lanes=1)
            else:
                for column, count in nest.pieces(self.rank - 1, self.columns, nest.k.lanes):
                    yield Rows(self, nest, outer, column, count)


class Piece(NamedTuple):
    """A vector of `lanes` elements, `offset` indices beyond `place` along the innermost reduced axis."""

    place: Sequence[Index]
    offset: int
    lanes: int

    def of(self, operand: Strided) -> Pointer:
        return operand.at(self.place) + self.offset * operand.strides[-2]

    def load(self, operand: Strided) -> Vector:
        return operand.load(self.of(operand), self.lanes)

    def store(self, value: Vector, operand: Strided) -> None:
        operand.store(value, self.of(operand), self.lanes)


class Rows(NamedTuple):
    """`lanes` rows that are worked on side by side."""

    axes: RowAxes
    nest: Nest
    outer: Sequence[Index]
    column: Index
    lanes: int

    @property
    def start(self) -> Piece:
        return Piece([*self.outer, *[0] * self.axes.reduced, self.column], 0, self.lanes)

    def pieces(self, carry: Carried | None = None) -> Iterator[Piece]:
        axes, nest, last = self.axes, self.nest, self.axes.rank - 1
        if axes.across_lanes:
            for middle in nest.places(range(axes.kept, last), carry):
                for column, count in nest.pieces(last, axes.columns, nest.k.lanes, carry):
                    yield Piece([*self.outer, *middle, column], 0, count)
            return
        for middle in nest.places(range(axes.kept, last - 1), carry):
            for index, length in nest.pieces(last - 1, UNKNOWN, _CHAINS, carry):
                for offset in range(length):
                    yield Piece([*self.outer, *middle, index, self.column], offset, self.lanes)

    def total(self, kind: ReduceKind, term: Callable[[Piece], Vector], dtype: DType = FLOAT) -> Vector:
        """Of the terms of each row, in every lane that the row has."""
        combine, identity = _COMBINE[kind], Reduce(kind, ()).identity(dtype)
        across_lanes = self.axes.across_lanes
        totals = [self.nest.k.splat(identity, dtype)] * (1 if across_lanes else _CHAINS)
        for piece in self.pieces(totals):
            value = first_lanes(term(piece), piece.lanes, identity) if across_lanes else term(piece)
            totals[piece.offset] = combine(totals[piece.offset], value)
        return combined_lanes(kind, totals[0]) if across_lanes else reduce(combine, totals)

    def length(self) -> Vector:
        """How many elements each row has."""
        reduced = self.nest.bounds[self.axes.kept : None if self.axes.across_lanes else -1]
        return reduce(Vector.__mul__, [self.nest.k.index_vector(stop) for _, stop in reduced])
