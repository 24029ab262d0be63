"""Resizes a camera frame, a few rows at a time, so that it can feed the first convolution from scratch.

Pixels fill the vectors. Each is fetched from a **line**, a row of packed pixels, by one load that also holds
its neighbour. Such a load may reach past the line's end. So a frame's row is a line as it stands only if
enough of the frame follows it, and is otherwise written to scratch first, as converted rows are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.products import pair_sums
from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.node import FLOAT, INT16, INT32, INT64, UINT8
from lanewise.graph.operators.frames import BLEND_BITS, LINE_BITS, OPAQUE, FromFrame
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.frame_rows import FrameArgument, FrameRows, pixel_order
from lanewise.kernels.support.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.support.tiles import Tiling
from lanewise.shapes.sizes import Dim

_ENTRY, _LOAD_BYTES = FromFrame.ENTRY, INT64.itemsize
_INSIDE = _ENTRY - 1
_AT_ONCE = 2  # pixels that are fetched; their loads fill the narrowest vector


class FrameResizingArguments(NamedTuple, Generic[Word]):
    frame: FrameArgument[Word]
    columns: Address[Word]
    lines: Address[Word]  # in scratch


def scratch_bytes(op: FromFrame, width: Dim) -> Dim:
    """Two lines of bytes, or one of int16."""
    return 2 * width * len(pixel_order(op)) + _LOAD_BYTES


@dataclass(frozen=True)
class FrameResizing(ImageKernel):
    """Its input is the table of rows. It writes planes or packed pixels, and reads operands as planes."""

    Arguments = FrameResizingArguments

    operator: FromFrame
    input: Layout
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return f"from {self.operator.source} frame"

    def emit(
        self, k: KernelBuilder, input: Image, output: Output, own: FrameResizingArguments[Scalar]
    ) -> None:
        op, width, tiling = self.operator, output.extents.width, Tiling(k.lanes, k.lanes)
        frame, columns = FrameRows(k, op, own.frame), k.pointer(own.columns, INT32)
        method = (_Antialiased if op.antialias else _Bilinear)(
            frame, columns, width, k.pointer(own.lines, UINT8)
        )
        for y in k.range(k.first, k.last, nonempty=True):
            row, resized = input.at(y, 0), width
            if op.fill:
                is_inside = k.load_integer(row + _INSIDE).differs(0)
                for x, count in tiling.walk(k, k.select(is_inside, 0, width)):
                    self._store(output, list(map(k.splat, op.fill)), y, x, count)
                resized = k.select(is_inside, width, 0)
            with k.when(resized > 0):
                lines = method.lines(row)
                for x, count in tiling.walk(k, width):
                    entries = _Entries(k, columns + x * _ENTRY, count)
                    levels = self._channels(method.levels(lines, row, entries), frame.order)
                    if op.fill:
                        is_outside = entries.field(_INSIDE).compare("eq", 0)
                        levels = [
                            x.replaced(is_outside, fill) for x, fill in zip(levels, op.fill, strict=True)
                        ]
                    self._store(output, levels, y, x, count)

    def _channels(self, resized: Sequence[Vector], order: str) -> list[Vector]:
        """The result's channels, from those of a line."""
        found = dict(zip(order, resized, strict=False))
        colours = dict.fromkeys("rgb", resized[0]) | {"a": resized[0].like(OPAQUE)} | found
        return [colours[name] for name in self.operator.channels]

    def _store(self, output: Output, levels: Sequence[Vector], y: Index, x: Index, count: int) -> None:
        k, layout, results = output.k, self.epilogue.output, []
        for channel, level in enumerate(levels):
            operands = [_along_row(image, image.at(y, x, channel), count) for image in output.operands]
            results.append(k.apply(self.epilogue.expression, [level, *operands], layout.dtype))
        if layout.pixel_stride == 1:
            for channel, result in enumerate(results):
                k.store(result, output.image.at(y, x, channel), count)
        else:
            picks = [channel * k.lanes + pixel for pixel in range(count) for channel in range(len(results))]
            k.store(k.join(results).shuffle(picks), output.image.at(y, x))


def _along_row(image: Image, pointer: Pointer, count: int) -> Vector:
    k, layout = image.k, image.layout
    if layout.pixel_stride == 0:
        return k.broadcast(pointer, layout.dtype)
    if layout.pixel_stride == 1:
        return k.load_constant(pointer, count, layout.dtype)
    return k.gather([pointer + i * image.pixel_stride for i in range(count)], layout.dtype)


class _Entries(NamedTuple):
    """Adjacent ones of the table of columns. There is one for each lane, or one for all."""

    k: KernelBuilder
    first: Pointer
    number: int

    def field(self, position: int) -> Vector:
        entries = self.k.load_run(self.first, self.number * _ENTRY, INT32)
        return entries.shuffle([lane % self.number * _ENTRY + position for lane in range(self.k.lanes)])

    def fetch(self, lines: Sequence[Pointer], pixel_size: int, picks: Sequence[int]) -> list[list[Vector]]:
        """Of each line, the eight bytes at each entry's first pixel: two vectors of words, in this order."""
        k, pieces = self.k, []
        for start in range(0, self.number, _AT_ONCE):
            entries = [self.first + i * _ENTRY for i in range(start, min(start + _AT_ONCE, self.number))]
            offsets = [k.load_integer(entry).resized(k.word) * pixel_size for entry in entries]
            pieces.append([k.join([k.load((x + i).to("i64"), INT64, 1) for i in offsets]) for x in lines])
            k.pin_in_registers(pieces[-1])
        order = [pixel * _LOAD_BYTES + i for pixel in range(self.number) for i in picks]
        halves = [[lane % self.number * 2 + half for lane in range(k.lanes)] for half in (0, 1)]
        fetched = [
            k.join(line).bitcast(UINT8).shuffle(order).bitcast(INT32) for line in zip(*pieces, strict=True)
        ]
        return [list(map(words.shuffle, halves)) for words in fetched]


class _Method:
    def __init__(self, frame: FrameRows, columns: Pointer, width: Scalar, scratch: Pointer) -> None:
        self.k, self.frame, self.scratch, self.size = frame.k, frame, scratch, len(frame.order)
        self._start = self.number(columns) // 2 * 2
        self._last_entry = columns + (width - 1) * _ENTRY

    def number(self, place: Pointer) -> Scalar:
        return self.k.load_integer(place).resized(self.k.word)

    def runs(self, end: Scalar) -> Iterator[tuple[Index, int]]:
        """Of the frame's columns that the table reads, up to `end`. A long run starts at an even one."""
        k = self.k
        stop = k.min((end + 1) // 2 * 2, self.frame.width)
        for x, count in Tiling(k.lanes, k.lanes).walk(k, stop - self._start):
            yield self._start + x, count


class _Bilinear(_Method):
    def lines(self, row: Pointer) -> list[Pointer]:
        k, frame, lines = self.k, self.frame, []
        for side in (0, 1):
            y, line = self.number(row + side), self.scratch + side * frame.width * self.size
            following = k.scalar(0 if frame.is_converted else (frame.height - 1 - y) * frame.row_bytes)
            with k.when(following < _LOAD_BYTES):
                for x, count in self.runs(self.number(self._last_entry + 1) + 1):
                    k.store(frame.pixels(y, x, count), line + x * self.size)
            lines.append(k.select_pointer(following < _LOAD_BYTES, line, frame.row(y)))
        return lines

    def levels(self, lines: Sequence[Pointer], row: Pointer, entries: _Entries) -> list[Vector]:
        """At a row's end the neighbour is no pixel, but it has no weight."""
        whole, size, blends = 1 << BLEND_BITS, self.size, []
        across, down = entries.field(2), self.k.broadcast(row + 2, INT32)
        weights = across.like(whole) - across | across << 16
        picks = [
            min(channel + i, size - 1) + side for channel in (0, 2) for side in (0, size) for i in (0, 1)
        ]
        shares = down.like(whole) - down, down
        for words, share in zip(entries.fetch(lines, size, picks), shares, strict=True):
            # Each word has two channels of the pixel, and then the same two of its neighbour.
            pairs = [word >> shift & 0x00FF00FF for word in words for shift in (0, 8)]
            blends.append([_high_product(pair_sums(self.k, x, weights) >> 4, share) for x in pairs[:size]])
        return [(top + bottom + 2 >> 2).converted(FLOAT) for top, bottom in zip(*blends, strict=True)]


def _high_product(a: Vector, b: Vector) -> Vector:
    """a * b >> 16 for words below 2**15, in 16-bit lanes, which is quicker."""
    a, b = (x.bitcast(INT16).converted(INT32) for x in (a, b))
    return (a * b >> 16).converted(INT16).bitcast(INT32)


class _Antialiased(_Method):
    """Rows are blended first, since that takes whole vectors."""

    def lines(self, row: Pointer) -> list[Pointer]:
        k, line, first, taps = self.k, self.scratch.to("i16"), self.number(row), self.number(row + 1)
        distance, slope = (k.broadcast(row + field, FLOAT) for field in (2, 3))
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
        return [line]

    def levels(self, lines: Sequence[Pointer], row: Pointer, entries: _Entries) -> list[Vector]:
        k, (distance, slope) = self.k, (entries.field(field).bitcast(FLOAT) for field in (2, 3))
        state = [distance, *[k.splat(0)] * (1 + self.size)]  # then the total weight, and the sums
        for tap in k.range(0, self.number(entries.first + 1), carry=state, nonempty=True):
            (words,) = entries.fetch([lines[0] + tap * self.size], self.size, range(_LOAD_BYTES))
            values = [(word >> shift & 0xFFFF).converted(FLOAT) for word in words for shift in (0, 16)]
            weight = _triangle(state[0], slope)
            sums = [x.multiply_add(weight, total) for x, total in zip(values, state[2:], strict=False)]
            state[:] = state[0] + 1, state[1] + weight, *sums
        scale = k.splat(2**-LINE_BITS) / state[1]
        return [x.multiply_add(scale, 0.5).converted(INT32).converted(FLOAT) for x in state[2:]]


def _triangle(distance: Vector, slope: Vector) -> Vector:
    return (-distance.call("fabs")).multiply_add(slope, 1).at_least(0)
