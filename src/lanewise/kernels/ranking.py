"""Choosing elements by their values: the best, the true, and boxes that do not overlap.

All tensors are in C order. A call does the rows from `first` to `last`.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from lanewise.codegen.values import Flag, Index, Pointer, Scalar, Vector
from lanewise.graph.node import FLOAT, INT32, UINT8, DType
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.support.faults import report_unless
from lanewise.kernels.support.tournament import Tournament, key_type, ordered_keys
from lanewise.shapes.sizes import Dim


def _store_position(k: KernelBuilder, position: Index, pointer: Pointer) -> None:
    k.store(k.spread(position), pointer, 1)


def _fill(k: KernelBuilder, value: int, row: Pointer, start: Scalar, stop: Scalar) -> None:
    whole = start + ((stop - start) & -k.lanes)
    for first in k.range(start, whole, k.lanes):
        k.store(k.splat(value, INT32), row + first)
    for first in k.range(whole, stop):
        _store_position(k, value, row + first)


class RankingArguments(NamedTuple, Generic[Word]):
    output: Address[Word]
    input: Address[Word]
    tournament: Address[Word]
    length: Word  # of a row of the input
    wanted: Word  # the length of a row of the output


@dataclass(frozen=True)
class Ranking(Kernel):
    Arguments = RankingArguments

    dtype: DType
    largest: bool

    @property
    def label(self) -> str:
        return "largest k" if self.largest else "smallest k"

    def emit(self, k: KernelBuilder, own: RankingArguments[Scalar]) -> None:
        for row in k.range(k.first, k.last):
            input, output = k.pointer(own.input, self.dtype), k.pointer(own.output, INT32)
            self._emit_row(k, own, input + row * own.length, output + row * own.wanted)

    def _emit_row(
        self, k: KernelBuilder, own: RankingArguments[Scalar], input: Pointer, output: Pointer
    ) -> None:
        def keys_at(first: Index, count: int) -> Vector:
            keys = ordered_keys(k.load_constant(input + first, count, self.dtype))
            return keys if self.largest else keys.like(-1) - keys

        keys = key_type(self.dtype)
        tournament = Tournament(k, k.pointer(own.tournament, keys), keys, own.length, keys_at)
        rank = [k.scalar(0)]

        def choose(position: Index) -> None:
            _store_position(k, position, output + rank[0])
            rank[0] += 1

        with k.as_long_as(lambda: (rank[0] < own.wanted) & tournament.is_open(), rank):
            choose(tournament.take())
        if self.dtype != FLOAT:  # the worst integer of its type has the key of an absent one
            for position in k.range(0, k.select(rank[0] < own.wanted, own.length, 0), carry=rank):
                is_worst = keys_at(position, 1).shuffle([0] * k.lanes).compare("eq", tournament.absent)
                with k.when((rank[0] < own.wanted) & k.any(is_worst), rank):
                    choose(position)


class CompactionArguments(NamedTuple, Generic[Word]):
    output: Address[Word]
    flags: Address[Word]
    length: Word


@dataclass(frozen=True)
class Compaction(Kernel):
    """Each position is stored at the end of the list, which then grows only if its flag is true."""

    Arguments = CompactionArguments

    @property
    def label(self) -> str:
        return "non-zero"

    def emit(self, k: KernelBuilder, own: CompactionArguments[Scalar]) -> None:
        output, flags = k.pointer(own.output, INT32), k.pointer(own.flags, UINT8)
        count, whole = [k.scalar(0)], own.length & -k.lanes
        for start, stop, lanes in ((k.scalar(0), whole, k.lanes), (whole, own.length, 1)):
            for first in k.range(start, stop, lanes, count):
                bits = k.lane_bits(k.load_run(flags + first, lanes, UINT8).is_nonzero())
                with k.when(bits > 0, count):
                    for lane in range(lanes):
                        _store_position(k, first + lane, output + count[0])
                        count[0] += bits >> lane & 1
        _fill(k, 0, output, count[0], own.length)
        _store_position(k, count[0], output + own.length)


class Rectangles(NamedTuple):
    """One in each lane."""

    top: Vector
    left: Vector
    bottom: Vector
    right: Vector
    area: Vector

    @classmethod
    def between(cls, y0: Vector, x0: Vector, y1: Vector, x1: Vector) -> "Rectangles":
        """The area is NaN if any coordinate is."""
        top, left, bottom, right = y0.at_most(y1), x0.at_most(x1), y1.at_least(y0), x1.at_least(x0)
        return cls(top, left, bottom, right, (right - left) * (bottom - top))

    def intersection_over_union(self, other: "Rectangles") -> Vector:
        """Zero where it is not a number."""
        height = self.bottom.at_most(other.bottom) - self.top.at_least(other.top)
        width = self.right.at_most(other.right) - self.left.at_least(other.left)
        shared = width.at_least(0) * height.at_least(0)
        return shared.like(0).at_least(shared / (self.area + other.area - shared))


class SuppressionArguments(NamedTuple, Generic[Word]):
    rows: RankingArguments[Word]  # its input is the scores
    boxes: Address[Word]
    labels: Address[Word]
    threshold: Address[Word]
    kept: Address[Word]
    fault: Address[Word]
    images: Word
    classes: Word


def kept_bytes(count: Dim, lanes: int) -> Dim:
    """For each field of the kept boxes, and then their labels."""
    return (len(Rectangles._fields) + 1) * (count + lanes) * FLOAT.itemsize


@dataclass(frozen=True)
class Suppression(Kernel):
    """Takes the boxes best first, and compares each with a vector of the kept ones at a time.

    A box that is kept is stored in a whole vector, so the lanes after the last repeat it.
    """

    Arguments = SuppressionArguments

    inclusive: bool
    has_labels: bool

    @property
    def label(self) -> str:
        return "non-maximum suppression"

    def emit(self, k: KernelBuilder, own: SuppressionArguments[Scalar]) -> None:
        threshold = k.broadcast(k.pointer(own.threshold, FLOAT))
        report_unless(k, k.any(threshold.compare("oge", 0) & threshold.compare("ole", 1)), own.fault, 0, 0)
        for image in k.range(0, own.images):
            start = image * own.classes
            for row in k.range(k.max(k.first, start), k.min(k.last, start + own.classes)):
                self._emit_row(k, own, image, row)

    def _emit_row(
        self, k: KernelBuilder, own: SuppressionArguments[Scalar], image: Index, row: Index
    ) -> None:
        length, wanted = own.rows.length, own.rows.wanted
        boxes = k.pointer(own.boxes, FLOAT) + image * length * 4
        scores = k.pointer(own.rows.input, FLOAT) + row * length
        output = k.pointer(own.rows.output, INT32) + row * wanted
        threshold = k.broadcast(k.pointer(own.threshold, FLOAT))
        fields = len(Rectangles._fields) + self.has_labels
        kept = [k.pointer(own.kept, FLOAT) + (wanted + k.lanes) * i for i in range(fields)]

        def keys_at(first: Index, count: int) -> Vector:
            values = k.load_constant(scores + first, count)
            return ordered_keys(values).replaced(values.compare("uno", values), np.iinfo(INT32).min)

        tournament = Tournament(k, k.pointer(own.rows.tournament, INT32), INT32, length, keys_at)
        count = [k.scalar(0)]
        with k.as_long_as(lambda: (count[0] < wanted) & tournament.is_open(), count):
            position = tournament.take()
            box = Rectangles.between(*[k.broadcast(boxes + position * 4 + i) for i in range(4)])
            values = list(box)
            if self.has_labels:
                values.append(k.broadcast(k.pointer(own.labels, FLOAT) + image * length + position))
            with k.when(self._is_clear(k, values, kept, count[0], threshold), count):
                for value, field in zip(values, kept, strict=True):
                    k.store(value, field + count[0])
                _store_position(k, position, output + count[0])
                count[0] += 1
        _fill(k, -1, output, count[0], wanted)

    def _is_clear(
        self, k: KernelBuilder, box: list[Vector], kept: list[Pointer], count: Scalar, threshold: Vector
    ) -> Flag:
        """The search ends early at an overlap, which `first` then marks by going far beyond the count."""
        first, overlapping = [k.scalar(0)], count + k.lanes
        with k.as_long_as(lambda: first[0] < count, first):
            others, fields = [k.load(field + first[0]) for field in kept], len(Rectangles._fields)
            shares = Rectangles(*box[:fields]).intersection_over_union(Rectangles(*others[:fields]))
            overlaps = shares.compare("oge" if self.inclusive else "ogt", threshold)
            if self.has_labels:
                overlaps &= box[-1].compare("oeq", others[-1])
            first[0] = k.select(k.any(overlaps), overlapping, first[0] + k.lanes)
        return first[0] < overlapping
