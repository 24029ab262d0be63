"""Dense, grouped and 1x1 convolution, and so also matrix multiplication."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.products import Product
from lanewise.codegen.values import Index, Pointer, Scalar, Vector, element_type
from lanewise.graph.window import Window
from lanewise.kernels.arguments import Word
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.image import (
    Epilogue,
    Image,
    ImageKernel,
    Layout,
    Output,
    Weights,
    WeightsArgument,
)
from lanewise.kernels.support.tiles import Tile, Tiling
from lanewise.targets import CACHE_LINE

_UNROLLED_STEPS = 10


class Tap(NamedTuple):
    """A block of input channels under one position of the filter."""

    pixels: Sequence[Pointer]
    weights: Pointer
    channels: int


def multiply_accumulate(k: KernelBuilder, product: Product, sums: list[Vector], tap: Tap) -> None:
    """sums[vector][pixel] += pixels[pixel][c] * weights[c][vector], for each channel c of the tap."""
    size, vectors = len(tap.pixels), len(sums) // len(tap.pixels)
    for channel in range(tap.channels):
        weights = [k.load_constant(tap.weights + (channel * vectors + j) * k.lanes) for j in range(vectors)]
        for i, pixel in enumerate(tap.pixels):
            value = _broadcast(k, pixel, channel, tap.channels)
            for j in range(vectors):
                sums[j * size + i] = product.accumulate(k, sums[j * size + i], value, weights[j])
            if vectors == 1 and not (k.target.multiplies_by_lane or k.target.multiplies_by_memory):
                k.pin_in_registers([value])  # or LLVM moves each sum into this register, a copy a product
        k.pin_in_registers(sums)


def _broadcast(k: KernelBuilder, pixel: Pointer, channel: int, channels: int) -> Vector:
    """Where a lane can be a factor, one load serves a vector of channels."""
    first = channel - channel % k.lanes
    if k.target.multiplies_by_lane and first + k.lanes <= channels:
        return k.load_constant(pixel + first).shuffle([channel - first] * k.lanes)
    return k.broadcast(pixel + channel)


class ConvolutionArguments(NamedTuple, Generic[Word]):
    # A panel is its bias, then [block][filter row][filter column][channel in block][output channel].
    weights: WeightsArgument[Word]
    blocks: Word  # of input channels, not counting a last, partial one


@dataclass(frozen=True, kw_only=True)
class Convolution(ImageKernel):
    """A tile of pixels by a panel of output channels stays in registers while its inputs stream past."""

    Arguments = ConvolutionArguments

    product: Product
    window: Window
    input: Layout
    epilogue: Epilogue
    tiling: Tiling
    vectors: int  # in a panel
    last_panel: int  # channels left over after the whole panels
    last_block: int  # input channels left over after the whole blocks
    has_blocks: bool
    has_bias: bool
    prefetches: int  # cache lines of the next panel that a tile fetches with each block

    @property
    def label(self) -> str:
        size = f"{self.window.rows.taps}x{self.window.columns.taps}"
        return f"conv {size} tile {self.tiling.large}x{self.vectors}"

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: ConvolutionArguments[Scalar]) -> None:
        weights, zeros = Weights(output, own.weights), k.filled(k.splat(0), self.input.block)
        for first, counts in output.panels(self.vectors, self.last_panel):
            panel = weights.at(first).to(element_type(self.product.sum))
            filters = panel + self.has_bias * len(counts) * k.lanes
            for y, width in output.rows():
                for x, size in self.tiling.walk(k, width):
                    tile = Tile(input, self.window, output.extents, zeros, y, x, size)
                    sums = [self._bias(k, panel, j) for j in range(len(counts)) for _ in range(size)]
                    ahead = self._prefetch_distance(k, weights, (y - k.first) * width + x)
                    for tap in self._taps(tile, own.blocks, filters, sums):
                        multiply_accumulate(k, self.product, sums, tap)
                        for line in range(self.prefetches):
                            k.prefetch(tap.weights.to("i8") + ahead + line * CACHE_LINE)
                    for j, count in enumerate(counts):
                        output.store(sums[j * size : (j + 1) * size], y, x, first + j, count)

    def _bias(self, k: KernelBuilder, panel: Pointer, vector: int) -> Vector:
        return k.load_constant(panel + vector * k.lanes) if self.has_bias else k.splat(0)

    def _taps(self, tile: Tile, blocks: Index, filters: Pointer, sums: list[Vector]) -> Iterator[Tap]:
        k, rows, columns = tile.k, self.window.rows, self.window.columns
        panel_width = len(sums) // tile.size * k.lanes

        def taps_of(block: Index, channels: int) -> Iterator[Tap]:
            tap_size = channels * panel_width
            start = filters + block * (rows.taps * columns.taps * self.input.block * panel_width)
            for tap_row, row in tile.rows(block * max(self.input.block // k.lanes, 1), sums):
                for first, offsets in tile.column_runs(columns.taps * channels <= _UNROLLED_STEPS, sums):
                    weights = start + tap_row * (columns.taps * tap_size) + first * tap_size
                    for offset in offsets:
                        own = tile.disguised(row, offset)
                        pixels = [tile.pixel(own, first, tile.column(i, offset)) for i in range(tile.size)]
                        yield Tap(pixels, weights + offset * tap_size, channels)

        if self.has_blocks:
            for block in k.range(0, blocks, carry=sums, nonempty=True):
                yield from taps_of(block, self.input.block)
        if self.last_block:
            yield from taps_of(blocks, self.last_block)

    def _prefetch_distance(self, k: KernelBuilder, weights: Weights, pixel: Index) -> Index:
        """Successive tiles fetch successive lines, so the next panel arrives while this one is in use."""
        tap_bytes = self.input.block * self.vectors * k.lanes * self.product.weight.itemsize
        last_line = max(tap_bytes // CACHE_LINE - self.prefetches, 0)
        line = k.min(pixel // self.tiling.small * self.prefetches, last_line)
        return weights.vector_stride * self.vectors + line * CACHE_LINE
