"""Dense, grouped and 1x1 convolution, and so also matrix multiplication."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lanewise.codegen.values import Index, Pointer, Vector
from lanewise.graph.window import Window
from lanewise.kernels.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.tiles import Tile, Tiling

CACHE_LINE = 16  # floats
_UNROLLED_STEPS = 10


def multiply_accumulate(
    k: KernelBuilder, sums: list[Vector], pixels: Sequence[Pointer], weights: Pointer, depth: int
) -> None:
    """sums[vector][pixel] += pixels[pixel][c] * weights[c][vector], for `depth` channels c."""
    vectors = len(sums) // len(pixels)
    for channel in range(depth):
        filters = [k.load(weights + (channel * vectors + j) * k.lanes) for j in range(vectors)]
        for i, pixel in enumerate(pixels):
            value = k.broadcast_from_run(pixel, channel, depth)
            for j in range(vectors):
                sums[j * len(pixels) + i] = k.accumulate(sums[j * len(pixels) + i], value, filters[j])
            if vectors == 1 and not (k.target.multiplies_by_lane or k.target.multiplies_by_memory):
                k.settle([value])  # or the sum moves into its register, and the tile drifts through them all
        k.settle(sums)


@dataclass(frozen=True)
class Convolution(ImageKernel):
    """A tile of pixels by a panel of output channels stays in registers while its inputs stream past.

    Own arguments: the source, the weights, and the number of whole blocks of input channels. A panel of the
    weights is its bias, then [block][filter row][filter column][channel in block][output channel].
    """

    window: Window
    source: Layout
    epilogue: Epilogue
    tiling: Tiling
    vectors: int  # in a panel
    last_panel: int  # channels left over after the whole panels
    last_block: int  # input channels left over after the whole blocks
    has_blocks: bool = True
    has_bias: bool = True
    prefetches: int = 1  # cache lines of the next panel that a tile fetches with each block

    @property
    def label(self) -> str:
        size = f"{self.window.rows.taps}x{self.window.columns.taps}"
        return f"conv {size} tile {self.tiling.large}x{self.vectors}"

    def emit(self, k: KernelBuilder) -> None:
        output = Output(k, self.epilogue)
        source, weights = Image(k, self.source, k.source_shift), Image(k, Layout(self.vectors * k.lanes, 0))
        blocks, zeros = k.next_word(), k.filled(0.0, self.source.block)
        for first, counts in output.panels(self.vectors, self.last_panel):
            panel = weights.origin + first // self.vectors * weights.strides.block
            taps = panel + self.has_bias * len(counts) * k.lanes
            for y, width in output.rows():
                for x, size in self.tiling.walk(k, width):
                    tile = Tile(source, self.window, output.extents, zeros, y, x, size)
                    sums = [self._bias(k, panel, j) for j in range(len(counts)) for _ in range(size)]
                    ahead = weights.strides.block + self._prefetch_offset(k, (y - k.first) * width + x)
                    for pixels, filters, depth in self._steps(tile, blocks, taps, sums):
                        multiply_accumulate(k, sums, pixels, filters, depth)
                        for line in range(self.prefetches):
                            k.prefetch(filters + ahead + line * CACHE_LINE)
                    for j, count in enumerate(counts):
                        output.store(sums[j * size : (j + 1) * size], y, x, first + j, count)

    def _bias(self, k: KernelBuilder, panel: Pointer, vector: int) -> Vector:
        return k.load(panel + vector * k.lanes) if self.has_bias else k.splat(0)

    def _steps(
        self, tile: Tile, blocks: Index, weights: Pointer, sums: list[Vector]
    ) -> Iterator[tuple[list[Pointer], Pointer, int]]:
        """For each block of input channels and each tap: the pixels, their weights and the block's depth."""
        k, rows, columns = tile.k, self.window.rows, self.window.columns
        panel_width = len(sums) // tile.size * k.lanes

        def taps(block: Index, depth: int) -> Iterator[tuple[list[Pointer], Pointer, int]]:
            tap_size = depth * panel_width
            start = weights + block * (rows.taps * columns.taps * self.source.block * panel_width)
            for tap_row, row in tile.rows(block * max(self.source.block // k.lanes, 1), sums):
                for first, offsets in tile.column_runs(columns.taps * depth <= _UNROLLED_STEPS, sums):
                    filters = start + tap_row * (columns.taps * tap_size) + first * tap_size
                    for offset in offsets:
                        own = tile.disguised(row, offset)
                        pixels = [tile.pixel(own, first, tile.column(i, offset)) for i in range(tile.size)]
                        yield pixels, filters + offset * tap_size, depth

        for block in k.range(0, blocks, carry=sums, nonempty=True) if self.has_blocks else ():
            yield from taps(block, self.source.block)
        if self.last_block:
            yield from taps(blocks, self.last_block)

    def _prefetch_offset(self, k: KernelBuilder, pixel: Index) -> Index:
        """Successive tiles fetch successive lines, so the next panel arrives while this one is in use."""
        lines = max(self.source.block * self.vectors * k.lanes // CACHE_LINE - self.prefetches, 0)
        return k.min(pixel // self.tiling.small * self.prefetches, lines) * CACHE_LINE
