"""Depthwise convolution and pooling: one sliding-window walk with three reducers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from lanewise.codegen.values import Index, Pointer, Vector
from lanewise.graph.window import Window
from lanewise.kernels.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.tiles import Tile, Tiling

Reducer = Literal["depthwise", "max", "sum"]


def vectors_and_tiles(output: Output, tiling: Tiling) -> Iterator[tuple[Index, int, Index, Index, int]]:
    """(vector, its lanes, y, x, tile size), in the order in which the target lies in memory."""
    layout = output.epilogue.target
    if layout.pixel_stride == layout.block:
        for vector, (count,) in output.panels():
            for y, width in output.rows():
                for x, size in tiling.walk(output.k, width):
                    yield vector, count, y, x, size
    else:
        for y, width in output.rows():
            for x, size in tiling.walk(output.k, width):
                for vector, (count,) in output.panels():
                    yield vector, count, y, x, size


@dataclass(frozen=True)
class Channelwise(ImageKernel):
    """Each source vector is loaded once per tile and filter row, and feeds every output that it lies under.

    Own arguments: the source and, for a convolution, the weights: per vector, the bias and then the taps.
    """

    reducer: Reducer
    window: Window
    source: Layout
    epilogue: Epilogue
    tiling: Tiling
    unroll: bool = True  # whether a filter row fits in registers

    @property
    def label(self) -> str:
        name = self.reducer if self.reducer == "depthwise" else f"{self.reducer} pool"
        return f"{name} {self.window.rows.taps}x{self.window.columns.taps} tile {self.tiling.large}"

    def emit(self, k: KernelBuilder) -> None:
        output = Output(k, self.epilogue)
        source = Image(k, self.source, k.source_shift)
        weights = Image(k, Layout(k.lanes, 0)) if self.reducer == "depthwise" else None
        neutral = -math.inf if self.reducer == "max" else 0.0
        padding = k.filled(neutral, k.lanes)
        for vector, count, y, x, size in vectors_and_tiles(output, self.tiling):
            tile = Tile(source, self.window, output.extents, padding, y, x, size)
            bias = weights.at(0, 0, vector) if weights else None
            totals = [k.load(bias) if bias else k.splat(neutral)] * size
            for tap_row, row in tile.rows(vector, totals):
                for first, offsets in tile.column_runs(self.unroll, totals):
                    taps = bias and bias + (tap_row * self.window.columns.taps + first) * k.lanes + k.lanes
                    for batch in self._meetings(tile, offsets):
                        for offset, i in batch:
                            value = source.load(tile.pixel(row, first, tile.column(i, offset)), count)
                            totals[i] = self._combine(k, totals[i], value, taps and taps + offset * k.lanes)
                        k.settle({i: totals[i] for _, i in batch}.values())
            output.store(totals, y, x, vector, count)

    def _meetings(self, tile: Tile, offsets: range) -> Iterator[list[tuple[int, int]]]:
        """Pairs of a tap and an output, in batches whose source columns fit in the spare registers."""
        pairs = [(offset, i) for offset in offsets for i in range(tile.size)]
        columns = sorted({tile.column(i, offset) for offset, i in pairs})
        spare = max(tile.k.target.registers - tile.size - len(offsets) - 2, 1)
        for start in range(0, len(columns), spare):
            yield [
                (offset, i) for offset, i in pairs if tile.column(i, offset) in columns[start : start + spare]
            ]

    def _combine(self, k: KernelBuilder, total: Vector, value: Vector, weight: Pointer | None) -> Vector:
        if weight:
            return k.accumulate(total, value, k.load(weight))
        return total.at_least(value) if self.reducer == "max" else total + value


@dataclass(frozen=True)
class Pixelwise(ImageKernel):
    """An epilogue on its own, for use between other image kernels. Own argument: the source.

    Tiles are one pixel and never overlap, so rows may be moved up within one buffer.
    """

    source: Layout
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return "pixelwise"

    def emit(self, k: KernelBuilder) -> None:
        output = Output(k, self.epilogue)
        source = Image(k, self.source, k.source_shift)
        for vector, count, y, x, _ in vectors_and_tiles(output, Tiling(1, 1)):
            output.store([source.load(source.at(y, x, vector), count)], y, x, vector, count)
