"""im2col: the pixels under a window, laid end to end for each output pixel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Scalar
from lanewise.kernels.image import Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.strided import Access, Strided


class Run(NamedTuple, Generic[Word]):
    """Output pixels `start` to `stop`, counted row by row, and the window that they stand for."""

    images: Word
    source_height: Word
    source_width: Word
    width: Word
    start: Word
    stop: Word
    rows: Word
    row_stride: Word
    row_dilation: Word
    top: Word
    columns: Word
    column_stride: Word
    column_dilation: Word
    left: Word


@dataclass(frozen=True)
class Patches(Kernel):
    """`first` and `last` are rows of output pixels.

    The record is the run, the target as (image, pixel, value) and the source as (image, y, x, block, lane).
    """

    source: Access
    channels: int
    block: int
    piece: int  # channels that are moved at once

    @property
    def label(self) -> str:
        return "im2col"

    def emit(self, k: KernelBuilder) -> None:
        run: Run[Scalar] = k.next_words(Run)
        target, source = Strided(k, Access("float32", 1), 3), Strided(k, self.source, 5)
        for image, pixel, top, left in self._windows(k, run):
            for i in k.range(0, run.rows, nonempty=True):
                for j in k.range(0, run.columns, nonempty=True):
                    y, x = k.scalar(top + i * run.row_dilation), k.scalar(left + j * run.column_dilation)
                    inside = y.within(run.source_height) & x.within(run.source_width)
                    tap = target.at([image, pixel, (i * run.columns + j) * self.channels])
                    for _ in k.when(inside):
                        for block, lane, count in self._pieces(k):
                            values = source.load(source.at([image, y, x, block, lane]), count)
                            k.store(values, tap + block * self.block + lane, count)
                    for _ in k.when(k.select(inside, 0, 1) > 0):
                        for block, lane, count in self._pieces(k):
                            k.store(k.splat(0), tap + block * self.block + lane, count)

    def _windows(self, k: KernelBuilder, run: Run[Scalar]) -> Iterator[tuple[Index, Index, Index, Index]]:
        """Each image and pixel of the target, and the source pixel at its window's corner."""
        for image in k.range(0, run.images):
            for y in k.range(k.first, k.last):
                skipped = run.start - y * run.width
                for x in k.range(k.max(skipped, 0), k.min(run.stop - y * run.width, run.width)):
                    yield image, x - skipped, y * run.row_stride - run.top, x * run.column_stride - run.left

    def _pieces(self, k: KernelBuilder) -> Iterator[tuple[Index, int, int]]:
        """Each one's block, first lane and length."""
        whole, rest = divmod(self.channels, self.block)
        for block in k.range(0, whole):
            for lane in range(0, self.block, self.piece):
                yield block, lane, self.piece
        for lane in range(0, rest, self.piece):
            yield whole, lane, min(self.piece, rest - lane)
