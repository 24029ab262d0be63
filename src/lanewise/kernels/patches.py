"""im2col: the pixels under a window, laid end to end for each output pixel."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Scalar
from lanewise.graph.node import FLOAT
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.support.strided import Access, Strided, StridedArgument


class SlideArgument(NamedTuple, Generic[Word]):
    """The window along one axis."""

    taps: Word
    stride: Word
    dilation: Word
    before: Word
    extent: Word  # of the input


class PatchesArguments(NamedTuple, Generic[Word]):
    images: Word
    width: Word  # in output pixels
    start: Word  # the first output pixel, counted row by row
    stop: Word
    rows: SlideArgument[Word]
    columns: SlideArgument[Word]
    output: Address[Word]  # (image, pixel, value), in C order
    input: StridedArgument[Word]  # (image, y, x, block, lane)


@dataclass(frozen=True)
class Patches(Kernel):
    """`first` and `last` are rows of output pixels."""

    Arguments = PatchesArguments

    input: Access
    channels: int
    block: int
    piece: int  # channels that are moved at once

    @property
    def label(self) -> str:
        return "im2col"

    def lengths(self) -> Mapping[str, int]:
        return {"strides": 5}

    def emit(self, k: KernelBuilder, own: PatchesArguments[Scalar]) -> None:
        output, input = k.pointer(own.output, FLOAT), Strided(k, self.input, own.input)
        rows, columns = own.rows, own.columns
        for image, pixel, top, left in self._windows(k, own):
            patch = output + (image * (own.stop - own.start) + pixel) * (
                rows.taps * columns.taps * self.channels
            )
            for i in k.range(0, rows.taps, nonempty=True):
                for j in k.range(0, columns.taps, nonempty=True):
                    y, x = k.scalar(top + i * rows.dilation), k.scalar(left + j * columns.dilation)
                    inside = y.within(rows.extent) & x.within(columns.extent)
                    tap = patch + (i * columns.taps + j) * self.channels
                    with k.when(inside):
                        for block, lane, count in self._pieces(k):
                            values = input.load(input.at([image, y, x, block, lane]), count)
                            k.store(values, tap + block * self.block + lane, count)
                    with k.when(k.select(inside, 0, 1) > 0):
                        for block, lane, count in self._pieces(k):
                            k.store(k.splat(0), tap + block * self.block + lane, count)

    def _windows(self, k: KernelBuilder, own: PatchesArguments[Scalar]) -> Iterator[tuple[Index, ...]]:
        """Each image and pixel of the output, and the input row and column at its window's corner."""
        for image in k.range(0, own.images):
            for y in k.range(k.first, k.last):
                skipped, top = own.start - y * own.width, y * own.rows.stride - own.rows.before
                for x in k.range(k.max(skipped, 0), k.min(own.stop - y * own.width, own.width)):
                    yield image, x - skipped, top, x * own.columns.stride - own.columns.before

    def _pieces(self, k: KernelBuilder) -> Iterator[tuple[Index, int, int]]:
        """Each one's block, first lane and length."""
        whole, rest = divmod(self.channels, self.block)
        for block in k.range(0, whole):
            for lane in range(0, self.block, self.piece):
                yield block, lane, self.piece
        for lane in range(0, rest, self.piece):
            yield whole, lane, min(self.piece, rest - lane)
