"""Depthwise convolution and pooling: one sliding-window walk with three reducers."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Generic, Literal, NamedTuple

import numpy as np

from lanewise.codegen.values import Index, Pointer, Scalar, Vector, element_type
from lanewise.graph.node import FLOAT
from lanewise.graph.window import Window
from lanewise.kernels.arguments import Address, NoArguments, Word
from lanewise.kernels.formats.format import Format
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.image import (
    Epilogue,
    Image,
    ImageKernel,
    Layout,
    Output,
    Weights,
    WeightsArgument,
    ZeroPoint,
)
from lanewise.kernels.support.panels import Header
from lanewise.kernels.support.tiles import Spot, Tile, Tiling, spots


class Meeting(NamedTuple):
    """An input pixel under one tap of the window of one output pixel."""

    output: int  # in the tile
    tap: Index  # counted row by row
    offset: int  # to add to `tap`
    value: Vector


@dataclass(frozen=True, kw_only=True)
class Channelwise(ImageKernel):
    """Each input vector is loaded once per tile and filter row, and feeds every output that it lies under."""

    window: Window
    input: Layout
    epilogue: Epilogue
    tiling: Tiling
    unroll: bool  # whether a filter row fits in registers

    def _label(self, name: str) -> str:
        return f"{name} {self.window.rows.taps}x{self.window.columns.taps} tile {self.tiling.large}"

    def _meetings(self, tile: Tile, spot: Spot, totals: list[Vector]) -> Iterator[Meeting]:
        for tap_row, row in tile.rows(spot.vector, totals):
            for first, offsets in tile.column_runs(self.unroll, totals):
                tap = tap_row * self.window.columns.taps + first
                for batch in self._batches(tile, offsets):
                    for offset, i in batch:
                        value = tile.input.load(tile.pixel(row, first, tile.column(i, offset)), spot.lanes)
                        yield Meeting(i, tap, offset, value)
                    tile.k.pin_in_registers({i: totals[i] for _, i in batch}.values())

    def _batches(self, tile: Tile, offsets: range) -> Iterator[list[tuple[int, int]]]:
        """Pairs of a tap and an output, in batches whose input columns fit in the spare registers."""
        pairs = [(offset, i) for offset in offsets for i in range(tile.size)]
        columns = sorted({tile.column(i, offset) for offset, i in pairs})
        spare = max(tile.k.target.registers - tile.size - len(offsets) - 2, 1)
        for start in range(0, len(columns), spare):
            batch = columns[start : start + spare]
            yield [(offset, i) for offset, i in pairs if tile.column(i, offset) in batch]


class DepthwiseArguments(NamedTuple, Generic[Word]):
    weights: WeightsArgument[Word]  # for each vector of channels: the header, then the taps
    zero: tuple[Address[Word], ...] = ()  # the input's zero point, if the format reads one


@dataclass(frozen=True, kw_only=True)
class Depthwise(Channelwise):
    """Inputs are converted to the type of the sums as they are loaded."""

    Arguments = DepthwiseArguments

    format: Format  # whose product has a depth of 1

    @property
    def label(self) -> str:
        return self._label("depthwise")

    def lengths(self) -> Mapping[str, int]:
        return {**super().lengths(), "zero": int(self.format.reads_zero_point)}

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: DepthwiseArguments[Scalar]) -> None:
        weights, zero = Weights(output, own.weights), ZeroPoint(k, self.input, own.zero)
        product, dtype = self.format.product, self.format.product.sum
        for spot in spots(output, self.tiling):
            tile = Tile(input, self.window, output.extents, zero.padding, spot.y, spot.x, spot.size)
            header = Header(k, weights.at(spot.vector).to(element_type(dtype)), 1)
            filters = header.start + self.format.header_rows(self.window) * k.lanes
            sums = [self.format.first_sum(header, 0, tile, zero)] * spot.size
            for i, tap, offset, value in self._meetings(tile, spot, sums):
                weight = k.load_constant(filters + tap * k.lanes + offset * k.lanes, dtype=dtype)
                factor = value.converted(dtype)
                sums[i] = product.accumulate(k, sums[i], factor, weight)
                if value.dtype != dtype and spot.size + self.window.columns.taps + 1 >= k.target.registers:
                    k.pin_in_registers([factor])  # or LLVM moves each sum into this register, and spills
            output.store(sums, spot.y, spot.x, spot.vector, spot.lanes)


@dataclass(frozen=True, kw_only=True)
class Pooling(Channelwise):
    """The largest value or the sum under each window. Padding takes no part."""

    kind: Literal["max", "sum"]

    @property
    def label(self) -> str:
        return self._label(f"{self.kind} pool")

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: NoArguments) -> None:
        dtype = self.input.dtype
        lowest = -math.inf if dtype == FLOAT else np.iinfo(dtype).min
        neutral = k.splat(lowest if self.kind == "max" else 0, dtype)
        padding = k.filled(neutral, k.lanes)
        for spot in spots(output, self.tiling):
            tile = Tile(input, self.window, output.extents, padding, spot.y, spot.x, spot.size)
            totals = [neutral] * spot.size
            for i, _, _, value in self._meetings(tile, spot, totals):
                totals[i] = totals[i].at_least(value) if self.kind == "max" else totals[i] + value
            output.store(totals, spot.y, spot.x, spot.vector, spot.lanes)
            if self.kind == "max" and dtype == FLOAT:
                with k.when(k.any(reduce(Vector.at_most, totals).frozen().compare("oeq", lowest))):
                    self._restore_nan(input, output, padding, spot)

    def _restore_nan(self, input: Image, output: Output, padding: Pointer, spot: Spot) -> None:
        """Comparisons skip NaN. A window that gave -inf has only that and NaN, which a sum tells apart."""
        k = input.k
        for x in k.range(spot.x, spot.x + spot.size, nonempty=True):
            tile = Tile(input, self.window, output.extents, padding, spot.y, x, 1)
            found = [k.splat(-math.inf)] * 2
            for *_, value in replace(self, unroll=False)._meetings(tile, spot, found):
                found[:] = found[0].at_least(value), found[1] + value
            largest, total = found
            result = largest.replaced(largest.compare("oeq", -math.inf), total)
            output.store([result], spot.y, x, spot.vector, spot.lanes)
