"""The two ways to resize a frame, for one row of the result.

Each pixel is fetched from a **line**, a row of packed pixels, by one load that also holds its neighbour. Such
a load may reach past the line's end. So a frame's row is a line as it stands only if enough of the frame
follows it, and is otherwise written to scratch first, as converted and blended rows are.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from lanewise.codegen.products import pair_sums
from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.node import FLOAT, INT16, INT32, INT64, UINT8
from lanewise.graph.operators.frames import BLEND_BITS, LINE_BITS, FromFrame
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.frame_rows import FrameRows, pixel_order
from lanewise.kernels.support.tiles import Tiling
from lanewise.shapes.sizes import Dim

_ENTRY, _LOAD_BYTES = FromFrame.ENTRY, INT64.itemsize
_AT_ONCE = 2  # pixels that are fetched; their loads fill the narrowest vector


def scratch_bytes(op: FromFrame, width: Dim) -> Dim:
    """Two lines of bytes, or one of int16."""
    return 2 * width * len(pixel_order(op)) + _LOAD_BYTES


class ColumnEntries(NamedTuple):
    """Adjacent ones of the table of columns. There is one for each lane, or one for all."""

    k: KernelBuilder
    first: Pointer
    number: int

    def field(self, position: int) -> Vector:
        entries = self.k.load_run(self.first, self.number * _ENTRY, INT32)
        return entries.shuffle([lane % self.number * _ENTRY + position for lane in range(self.k.lanes)])

    def fetch(
        self, lines: Sequence[Pointer], pixel_size: int, picks: Sequence[int], later: Sequence[Pointer] = ()
    ) -> list[list[Vector]]:
        """Of each line, the eight bytes at each entry's first pixel: two vectors of words, in this order."""
        k, pieces = self.k, []
        for start in range(0, self.number, _AT_ONCE):
            entries = [self.first + i * _ENTRY for i in range(start, min(start + _AT_ONCE, self.number))]
            offsets = [k.load_integer(entry).resized(k.word) * pixel_size for entry in entries]
            pieces.append([k.join([k.load((x + i).to("i64"), INT64, 1) for i in offsets]) for x in lines])
            k.pin_in_registers(pieces[-1])
            for line in later:
                k.prefetch(line + offsets[0])
        order = [pixel * _LOAD_BYTES + i for pixel in range(self.number) for i in picks]
        halves = [[lane % self.number * 2 + half for lane in range(k.lanes)] for half in (0, 1)]
        fetched = [
            k.join(line).bitcast(UINT8).shuffle(order).bitcast(INT32) for line in zip(*pieces, strict=True)
        ]
        return [list(map(words.shuffle, halves)) for words in fetched]


Levels = Callable[[ColumnEntries], list[Vector]]  # of each byte of a pixel, at these columns


class _RowResizing(ABC):
    def __init__(self, frame: FrameRows, columns: Pointer, width: Scalar, scratch: Pointer) -> None:
        self.k, self.frame, self.scratch, self.size = frame.k, frame, scratch, len(frame.order)
        self._start = self.number(columns) // 2 * 2
        self._last_entry = columns + (width - 1) * _ENTRY

    @abstractmethod
    def row(self, entry: Pointer, later: Pointer) -> Levels:
        """Makes the lines for this entry of the table of rows. A `later` one says what to prefetch."""

    def number(self, place: Pointer) -> Scalar:
        return self.k.load_integer(place).resized(self.k.word)

    def runs(self, end: Scalar) -> Iterator[tuple[Index, int]]:
        """Of the frame's columns that the table reads, up to `end`. A long run starts at an even one."""
        k = self.k
        stop = k.min((end + 1) // 2 * 2, self.frame.width)
        for x, count in Tiling(k.lanes, k.lanes).walk(k, stop - self._start):
            yield self._start + x, count


class Bilinear(_RowResizing):
    def row(self, entry: Pointer, later: Pointer) -> Levels:
        k, frame, lines = self.k, self.frame, []
        for side in (0, 1):
            y, line = self.number(entry + side), self.scratch + side * frame.width * self.size
            following = k.scalar(0 if frame.is_converted else (frame.height - 1 - y) * frame.row_bytes)
            with k.when(following < _LOAD_BYTES):
                for x, count in self.runs(self.number(self._last_entry + 1) + 1):
                    k.store(frame.pixels(y, x, count), line + x * self.size)
            lines.append(k.select_pointer(following < _LOAD_BYTES, line, frame.row(y)))
        # Rows are skipped, which the hardware does not foresee.
        coming = [] if frame.is_converted else [frame.row(self.number(later + side)) for side in (0, 1)]
        return partial(self._levels, lines, coming, k.broadcast(entry + 2, INT32))

    def _levels(
        self, lines: Sequence[Pointer], coming: Sequence[Pointer], down: Vector, entries: ColumnEntries
    ) -> list[Vector]:
        """At a row's end the neighbour is no pixel, but it has no weight."""
        whole, size, blends = 1 << BLEND_BITS, self.size, []
        across = entries.field(2)
        weights = across.like(whole) - across | across << 16
        picks = [
            min(channel + i, size - 1) + side for channel in (0, 2) for side in (0, size) for i in (0, 1)
        ]
        shares = down.like(whole) - down, down
        for words, share in zip(entries.fetch(lines, size, picks, coming), shares, strict=True):
            # Each word has two channels of the pixel, and then the same two of its neighbour.
            pairs = [word >> shift & 0x00FF00FF for word in words for shift in (0, 8)]
            blends.append([_high_product(pair_sums(self.k, x, weights) >> 4, share) for x in pairs[:size]])
        return [(top + bottom + 2 >> 2).converted(FLOAT) for top, bottom in zip(*blends, strict=True)]


def _high_product(a: Vector, b: Vector) -> Vector:
    """a * b >> 16 for words below 2**15, in 16-bit lanes, which is quicker."""
    a, b = (x.bitcast(INT16).converted(INT32) for x in (a, b))
    return (a * b >> 16).converted(INT16).bitcast(INT32)


class Antialiased(_RowResizing):
    """Rows are blended first, since that takes whole vectors."""

    def row(self, entry: Pointer, later: Pointer) -> Levels:
        k, line, first, taps = self.k, self.scratch.to("i16"), self.number(entry), self.number(entry + 1)
        distance, slope = (k.broadcast(entry + field, FLOAT) for field in (2, 3))
        total = [distance, k.splat(0)]
        for _ in k.range(0, taps, carry=total, nonempty=True):
            total[:] = total[0] + 1, total[1] + _triangle(total[0], slope)
        scale = k.splat(2**LINE_BITS) / total[1]
        for x, count in self.runs(self.number(self._last_entry) + self.number(self._last_entry + 1)):
            starts = range(0, count * self.size, k.lanes)
            state = [distance, *[k.splat(0) for _ in starts]]
            for y in k.range(first, first + taps, carry=state, nonempty=True):
                pixels, weight = self.frame.pixels(k.scalar(y), x, count), _triangle(state[0], slope)
                parts = [
                    pixels.shuffle([(start + i) % pixels.lanes for i in range(k.lanes)]) for start in starts
                ]
                values = [part.converted(INT32).converted(FLOAT) for part in parts]
                state[:] = state[0] + 1, *map(Vector.multiply_add, values, [weight] * len(values), state[1:])
            for start, blend in zip(starts, state[1:], strict=True):
                levels = blend.multiply_add(scale, 0.5).converted(INT32).converted(INT16)
                k.store(levels, line + x * self.size + start, min(count * self.size - start, k.lanes))
        return partial(self._levels, line)

    def _levels(self, line: Pointer, entries: ColumnEntries) -> list[Vector]:
        k, (distance, slope) = self.k, (entries.field(field).bitcast(FLOAT) for field in (2, 3))
        state = [distance, *[k.splat(0)] * (1 + self.size)]  # then the total weight, and the sums
        for tap in k.range(0, self.number(entries.first + 1), carry=state, nonempty=True):
            (words,) = entries.fetch([line + tap * self.size], self.size, range(_LOAD_BYTES))
            values = [(word >> shift & 0xFFFF).converted(FLOAT) for word in words for shift in (0, 16)]
            weight = _triangle(state[0], slope)
            sums = [x.multiply_add(weight, total) for x, total in zip(values, state[2:], strict=False)]
            state[:] = state[0] + 1, state[1] + weight, *sums
        scale = k.splat(2**-LINE_BITS) / state[1]
        return [x.multiply_add(scale, 0.5).converted(INT32).converted(FLOAT) for x in state[2:]]


def _triangle(distance: Vector, slope: Vector) -> Vector:
    return (-distance.call("fabs")).multiply_add(slope, 1).at_least(0)
