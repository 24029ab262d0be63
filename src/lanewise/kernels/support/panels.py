"""The walk of one tile of outputs over its inputs and its panel of weights, in any number format.

A panel is its header, then [block][filter row][filter column][bundle][output channel][channel in bundle].
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.codegen.products import Product
from lanewise.codegen.values import Index, Pointer, Vector
from lanewise.graph.node import DType
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.image import Output, Panel, ZeroPoint
from lanewise.kernels.support.multiply import Tap, bundle_count
from lanewise.kernels.support.tiles import Tile
from lanewise.targets import CACHE_LINE

_UNROLLED_BUNDLES = 10  # in a filter row


class Header(NamedTuple):
    """The rows before a panel's weights. Each has a value for every output channel."""

    k: KernelBuilder
    start: Pointer
    vectors: int  # in a row

    def load(self, row: Index, vector: int, dtype: DType) -> Vector:
        column = self.start + vector * self.k.lanes
        return self.k.load_constant(column + row * (self.vectors * self.k.lanes), dtype=dtype)


class BlockLoop(NamedTuple):
    """The shape of the loop over blocks of input channels."""

    # Channels left over after the whole blocks. With None, one loop over bundles serves every block.
    last_block: int | None
    has_whole_blocks: bool
    prefetches: int  # cache lines of the next panel that a tile fetches with each block


class OutputTile(NamedTuple):
    """Some adjacent pixels of one panel of output channels. Its sums are listed vector by vector."""

    tile: Tile
    output: Output
    y: Index
    x: Index
    panel: Panel
    header: Header
    filters: Pointer
    product: Product
    depth: Index  # input channels
    zero: ZeroPoint
    loop: BlockLoop
    prefetch_distance: Index  # in bytes, from a weight to the one to fetch with it

    @property
    def vectors(self) -> int:
        return len(self.panel.counts)

    def taps(self, sums: list[Vector]) -> Iterator[Tap]:
        """All that lies under the tile's windows, block by block."""
        tile, block_vectors = self.tile, max(self.tile.input.layout.block // self.tile.k.lanes, 1)
        for block, channels in self.blocks(sums):
            count = tile.window.columns.taps * bundle_count(channels, self.product)
            # Unrolled, products with an add of their own make LLVM spill the sums.
            unroll = isinstance(count, int) and count <= _UNROLLED_BUNDLES and self.product.accumulates
            for tap_row, row in tile.rows(block * block_vectors, sums):
                for first, offsets in tile.column_runs(unroll, sums):
                    for offset in offsets:
                        own = tile.disguised(row, offset)
                        pixels = [tile.pixel(own, first, tile.column(i, offset)) for i in range(tile.size)]
                        yield Tap(pixels, self.weights(block, channels, tap_row, first + offset), channels)

    def blocks(self, sums: list[Vector]) -> Iterator[tuple[Index, Index]]:
        """Each block of input channels, and how many it has."""
        k, size = self.tile.k, self.tile.input.layout.block
        if self.loop.last_block is None:
            for block in k.range(0, self.block_count(), carry=sums, nonempty=True):
                yield block, k.min(self.depth - block * size, size)
        elif self.loop.has_whole_blocks:
            for block in k.range(0, self.depth // size, carry=sums, nonempty=True):
                yield block, size
        if self.loop.last_block:
            yield self.depth // size, self.loop.last_block

    def block_count(self) -> Index:
        size = self.tile.input.layout.block
        return (self.depth + (size - 1)) // size

    def weights(self, block: Index, channels: Index, row: Index, column: Index) -> Pointer:
        """Of one tap, for a block of so many channels."""
        rows, columns = self.tile.window.rows.taps, self.tile.window.columns.taps
        width = self.vectors * self.tile.k.lanes
        tap_size = bundle_count(channels, self.product) * (self.product.depth * width)
        start = self.filters + block * (rows * columns * self.tile.input.layout.block * width)
        return start + row * (columns * tap_size) + column * tap_size

    def prefetch(self, tap: Tap) -> None:
        for line in range(self.loop.prefetches):
            self.tile.k.prefetch(tap.weights.to("i8") + self.prefetch_distance + line * CACHE_LINE)

    def store(self, results: Sequence[Vector]) -> None:
        size, first = self.tile.size, self.panel.first
        for j, count in enumerate(self.panel.counts):
            self.output.store(results[j * size : (j + 1) * size], self.y, self.x, first + j, count)
