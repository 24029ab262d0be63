"""Dense, grouped and 1x1 convolution, and so also matrix multiplication."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.products import Product
from lanewise.codegen.values import Index, Pointer, Scalar, Vector, element_type
from lanewise.graph.node import INT32
from lanewise.graph.window import Window
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support import crossing
from lanewise.kernels.support.image import (
    Epilogue,
    Image,
    ImageKernel,
    Layout,
    Output,
    Panel,
    Weights,
    WeightsArgument,
)
from lanewise.kernels.support.sums import PanelHeader, ZeroPoint, first_sums, header_row
from lanewise.kernels.support.tiles import Tile, Tiling
from lanewise.shapes.sizes import ceil_div
from lanewise.targets import CACHE_LINE

_UNROLLED_STEPS = 10


class Tap(NamedTuple):
    """A block of input channels under one position of the filter."""

    pixels: Sequence[Pointer]
    weights: Pointer
    channels: Index  # an int unrolls the loop over them


class OutputTile(NamedTuple):
    """Some adjacent pixels of one panel of output channels. Its sums are listed vector by vector."""

    tile: Tile
    y: Index
    x: Index
    panel: Panel
    header: Pointer
    filters: Pointer
    prefetch_distance: Index  # in bytes, from a weight to the one to fetch with it

    @property
    def vectors(self) -> int:
        return len(self.panel.counts)

    def store(self, output: Output, sums: Sequence[Vector]) -> None:
        size = self.tile.size
        for j, count in enumerate(self.panel.counts):
            output.store(sums[j * size : (j + 1) * size], self.y, self.x, self.panel.first + j, count)


def multiply_accumulate(k: KernelBuilder, product: Product, sums: list[Vector], tap: Tap) -> None:
    """sums[vector][pixel] += pixels[pixel][word] * weights[word][vector], for each word of the tap.

    A word is as many channels as the product takes at once. The weights of a last, partial one are padded
    with zeros, so its other inputs may be anything that can be read.
    """
    for part in _word_by_word(k, product, sums, tap) if isinstance(tap.channels, Scalar) else [tap]:
        _multiply_unrolled(k, product, sums, part)


def _word_by_word(k: KernelBuilder, product: Product, sums: list[Vector], tap: Tap) -> Iterator[Tap]:
    """The addresses advance, since an index would cost Intel's cores a slot in each product from memory."""
    words = crossing.WORDS if product.crossed else 1  # in a pass
    channels = words * product.depth
    steps = [channels] * len(tap.pixels) + [len(sums) // len(tap.pixels) * k.lanes * channels]
    passes = _words(tap.channels, product) // words
    for *pixels, weights in k.advancing([*tap.pixels, tap.weights], steps, passes, sums):
        yield Tap(pixels, weights, channels)


def _words(channels: Index, product: Product) -> Index:
    return (channels + (product.depth - 1)) // product.depth


def _multiply_unrolled(k: KernelBuilder, product: Product, sums: list[Vector], tap: Tap) -> None:
    assert isinstance(tap.channels, int)
    size, vectors, width = len(tap.pixels), len(sums) // len(tap.pixels), k.lanes * product.depth
    held = min(k.target.registers - len(sums) - 2, vectors) if product.reloads_weights(k.target) else vectors
    for word in range(ceil_div(tap.channels, product.depth)):
        row = tap.weights + word * vectors * width
        if product.crossed and word % crossing.WORDS < 2:
            if word % crossing.WORDS == 0:
                _multiply_crossed(k, product, sums, tap, word)
            continue
        weights = [k.load_run(row + j * width, width, product.weight) for j in range(held)]
        for i in range(size):
            value = _broadcast(k, product, tap, i, word)
            for j in range(vectors):
                weight = weights[j] if j < held else k.load(row + j * width, product.weight, width)
                sums[j * size + i] = product.accumulate(k, sums[j * size + i], value, weight)
            if vectors == 1 and not (k.target.multiplies_by_lane or k.target.multiplies_by_memory):
                k.pin_in_registers([value])  # or LLVM moves each sum into this register, a copy a product
        k.pin_in_registers(sums)


def _multiply_crossed(k: KernelBuilder, product: Product, sums: list[Vector], tap: Tap, first: int) -> None:
    size, vectors, width = len(tap.pixels), len(sums) // len(tap.pixels), k.lanes * product.depth
    words = first, first + 1
    weights = [
        [k.load_run(tap.weights + (word * vectors + j) * width, width, product.weight) for word in words]
        for j in range(vectors)
    ]
    for i in range(size):
        values = [_broadcast(k, product, tap, i, word) for word in words]
        for j in range(vectors):
            sums[j * size + i] = crossing.accumulate_crossed(
                k, product, sums[j * size + i], values, weights[j]
            )
            k.pin_in_registers([sums[j * size + i]])


def _broadcast(k: KernelBuilder, product: Product, tap: Tap, pixel: int, word: int) -> Vector:
    """One word of a pixel in every lane. Where a lane can be a factor, one load serves several words."""
    dtype = product.input if product.depth == 1 else INT32
    address, count, lane = tap.pixels[pixel] + word * product.depth, 1, 0
    if k.target.multiplies_by_lane:
        neighbours = tap.pixels[pixel - pixel % k.lanes :][: k.lanes]
        if (word // k.lanes + 1) * k.lanes * product.depth <= tap.channels:
            count, lane = k.lanes, word % k.lanes
        elif product.depth > 1 and len(neighbours) != 3 and _are_adjacent_words(neighbours, product.depth):
            count, lane = len(neighbours), pixel % k.lanes
    words = k.load_run(address + -lane * product.depth, count, dtype)
    return words.shuffle([lane] * k.lanes).bitcast(product.input)


def _are_adjacent_words(pixels: Sequence[Pointer], depth: int) -> bool:
    first = pixels[0]
    return all(
        p.base.ref == first.base.ref and p.offset == first.offset + i * depth for i, p in enumerate(pixels)
    )


class ConvolutionArguments(NamedTuple, Generic[Word]):
    # A panel is its header, then [block][filter row][filter column][word][output channel][channel in word].
    weights: WeightsArgument[Word]
    depth: Word  # input channels
    zero: tuple[Address[Word], ...] = ()  # the input's zero point, if the header has totals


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
    # Input channels left over after the whole blocks. With None, one loop over words serves every block.
    last_block: int | None
    has_blocks: bool
    header: PanelHeader
    prefetches: int  # cache lines of the next panel that a tile fetches with each block

    @property
    def label(self) -> str:
        size = f"{self.window.rows.taps}x{self.window.columns.taps}"
        return f"conv {size} tile {self.tiling.large}x{self.vectors}"

    def lengths(self) -> Mapping[str, int]:
        return {**super().lengths(), "zero": int(self.header.totals > 0)}

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: ConvolutionArguments[Scalar]) -> None:
        zero = ZeroPoint(k, self.input, own.zero)
        for work in self.output_tiles(input, output, own, zero.padding):
            sums = self._first_sums(work, own.depth, zero)
            for tap in self._taps(work, own.depth, sums):
                self.accumulate(work, sums, tap)
            work.store(output, sums)

    def output_tiles(
        self, input: Image, output: Output, own: ConvolutionArguments[Scalar], padding: Pointer
    ) -> Iterator[OutputTile]:
        k, weights = input.k, Weights(output, own.weights)
        for panel in output.panels(self.vectors, self.last_panel):
            header = weights.at(panel.first).to(element_type(self.product.sum))
            filters = header + self.header.rows * len(panel.counts) * k.lanes
            filters = filters.to(element_type(self.product.weight))
            for y, width in output.rows():
                for x, size in self.tiling.walk(k, width):
                    tile = Tile(input, self.window, output.extents, padding, y, x, size)
                    ahead = self._prefetch_distance(k, weights, (y - k.first) * width + x)
                    yield OutputTile(tile, y, x, panel, header, filters, ahead)

    def blocks(self, k: KernelBuilder, depth: Index, sums: list[Vector]) -> Iterator[tuple[Index, Index]]:
        """Each block of input channels, and how many it has."""
        size = self.input.block
        if self.last_block is None:
            for block in k.range(0, self.block_count(depth), carry=sums, nonempty=True):
                yield block, k.min(depth - block * size, size)
        elif self.has_blocks:
            for block in k.range(0, depth // size, carry=sums, nonempty=True):
                yield block, size
        if self.last_block:
            yield depth // size, self.last_block

    def block_count(self, depth: Index) -> Index:
        return (depth + (self.input.block - 1)) // self.input.block

    def tap_weights(
        self, work: OutputTile, block: Index, channels: Index, row: Index, column: Index
    ) -> Pointer:
        rows, columns = self.window.rows.taps, self.window.columns.taps
        width = work.vectors * work.tile.k.lanes
        tap_size = _words(channels, self.product) * (self.product.depth * width)
        start = work.filters + block * (rows * columns * self.input.block * width)
        return start + row * (columns * tap_size) + column * tap_size

    def accumulate(self, work: OutputTile, sums: list[Vector], tap: Tap) -> None:
        multiply_accumulate(work.tile.k, self.product, sums, tap)
        for line in range(self.prefetches):
            work.tile.k.prefetch(tap.weights.to("i8") + work.prefetch_distance + line * CACHE_LINE)

    def _taps(self, work: OutputTile, depth: Index, sums: list[Vector]) -> Iterator[Tap]:
        tile, k = work.tile, work.tile.k
        for block, channels in self.blocks(k, depth, sums):
            steps = self.window.columns.taps * _words(channels, self.product)
            # Unrolled, products with an add of their own make LLVM spill the sums.
            unroll = isinstance(steps, int) and steps <= _UNROLLED_STEPS and self.product.accumulates
            for tap_row, row in tile.rows(block * max(self.input.block // k.lanes, 1), sums):
                for first, offsets in tile.column_runs(unroll, sums):
                    for offset in offsets:
                        own = tile.disguised(row, offset)
                        pixels = [tile.pixel(own, first, tile.column(i, offset)) for i in range(tile.size)]
                        yield Tap(
                            pixels, self.tap_weights(work, block, channels, tap_row, first + offset), channels
                        )

    def _first_sums(self, work: OutputTile, depth: Index, zero: ZeroPoint) -> list[Vector]:
        k, dtype, vectors = work.tile.k, self.product.sum, work.vectors
        columns = [work.header + j * k.lanes for j in range(vectors)]
        inputs = self._input_totals(work, depth) if self.header.offsets else []
        starts = [first_sums(self.header, column, vectors, dtype, work.tile, zero) for column in columns]
        if not self.header.offsets:
            return [start for start in starts for _ in range(work.tile.size)]
        offsets = [header_row(k, column, 1, vectors, dtype) for column in columns]
        return [
            start + offset * total for start, offset in zip(starts, offsets, strict=True) for total in inputs
        ]

    def _input_totals(self, work: OutputTile, depth: Index) -> list[Vector]:
        """The sum of the inputs under each window: their product with weights of one."""
        k, product = work.tile.k, self.product
        totals = [k.splat(0, product.sum)] * work.tile.size
        for tap in self._taps(work, depth, totals):
            assert isinstance(tap.channels, int), "a kernel with offsets is unrolled"
            for word, first in enumerate(range(0, tap.channels, product.depth)):
                real_channels = bytes([1] * min(tap.channels - first, product.depth))
                ones = k.splat(int.from_bytes(real_channels, "little"), INT32).bitcast(product.weight)
                for i, total in enumerate(totals):
                    totals[i] = product.accumulate(k, total, _broadcast(k, product, tap, i, word), ones)
                k.pin_in_registers(totals)
        return totals

    def _prefetch_distance(self, k: KernelBuilder, weights: Weights, pixel: Index) -> Index:
        """Successive tiles fetch successive lines, so the next panel arrives while this one is in use."""
        tap_bytes = self.input.block * self.vectors * k.lanes * self.product.weight.itemsize
        last_line = max(tap_bytes // CACHE_LINE - self.prefetches, 0)
        line = k.min(pixel // self.tiling.small * self.prefetches, last_line)
        return weights.vector_stride * self.vectors + line * CACHE_LINE
