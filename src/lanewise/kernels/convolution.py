"""Dense, grouped and 1x1 convolution, and so also matrix multiplication."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Scalar, element_type
from lanewise.graph.window import Window
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.formats.format import Format
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.image import (
    Epilogue,
    Image,
    ImageKernel,
    Layout,
    Output,
    Panel,
    Weights,
    WeightsArgument,
    ZeroPoint,
)
from lanewise.kernels.support.panels import BlockLoop, DepthPass, Header, NextPanel, OutputTile
from lanewise.kernels.support.tiles import Tile, Tiling
from lanewise.shapes.sizes import ceil_div
from lanewise.targets import CACHE_LINE

_TILE_COUNTS = (2, 3, 4, 8, 16)  # steps that stand in for a division, which ARMv7 lacks


class PassArguments(NamedTuple, Generic[Word]):
    blocks: Word  # of input channels, in each pass
    sums: Address[Word]  # scratch for twice the results of a call, in whole vectors of 32-bit sums


class ConvolutionArguments(NamedTuple, Generic[Word]):
    weights: WeightsArgument[Word]  # in panels
    depth: Word  # input channels
    zero: tuple[Address[Word], ...] = ()  # the input's zero point, if the format reads one
    passes: tuple[PassArguments[Word], ...] = ()  # if the loop is in passes


@dataclass(frozen=True, kw_only=True)
class Convolution(ImageKernel):
    """A tile of pixels by a panel of output channels stays in registers while its inputs stream past.

    This lists the tiles, and the format computes each.
    """

    Arguments = ConvolutionArguments

    format: Format
    window: Window
    input: Layout
    epilogue: Epilogue
    tiling: Tiling
    vectors: int  # in a panel
    last_panel: int  # channels left over after the whole panels
    loop: BlockLoop

    @property
    def label(self) -> str:
        size = f"{self.window.rows.taps}x{self.window.columns.taps}"
        return f"conv {size} tile {self.tiling.large}x{self.vectors}"

    def lengths(self) -> Mapping[str, int]:
        return {
            **super().lengths(),
            "zero": int(self.format.reads_zero_point),
            "passes": int(self.loop.in_passes),
        }

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: ConvolutionArguments[Scalar]) -> None:
        tiles = self._tiles(input, output, own, ZeroPoint(k, self.input, own.zero))
        self.format.compute(k, tiles, most_sums=self.tiling.large * self.vectors)

    def _tiles(
        self, input: Image, output: Output, own: ConvolutionArguments[Scalar], zero: ZeroPoint
    ) -> Iterator[OutputTile]:
        k, weights, product = input.k, Weights(output, own.weights), self.format.product
        pixels = (k.last - k.first) * output.extents.width
        lines, block = self._prefetched_lines(k, pixels), self.input.block
        for depth_pass in self._passes(output, own, pixels):
            first, end = depth_pass[:2] if depth_pass else (0, (own.depth + (block - 1)) // block)
            block_share = lines * (self._taps * CACHE_LINE)  # in bytes
            for panel in output.panels(self.vectors, self.last_panel):
                header = Header(k, weights.at(panel.first).to(element_type(product.sum)), len(panel.counts))
                filters = header.start + self.format.header_rows(self.window) * header.vectors * k.lanes
                upcoming = filters.to("i8") + self._to_next_panel(output, weights, panel, first, end)
                for y, width in output.rows():
                    for x, size in self.tiling.walk(k, width):
                        pixel = (y - k.first) * width + x
                        number = (pixel + self.tiling.large // 2) // self.tiling.large  # of the tile
                        waiting = (panel.first * pixels + pixel * header.vectors) * k.lanes
                        yield OutputTile(
                            tile=Tile(input, self.window, output.extents, zero.padding, y, x, size),
                            output=output,
                            y=y,
                            x=x,
                            panel=panel,
                            header=header,
                            filters=filters.to(element_type(product.weight)),
                            product=product,
                            depth=own.depth,
                            zero=zero,
                            loop=self.loop,
                            next_panel=NextPanel(
                                upcoming + (number * (end - first) - first) * block_share, lines
                            ),
                            depth_pass=depth_pass and depth_pass.at(waiting),
                        )

    def _passes(
        self, output: Output, own: ConvolutionArguments[Scalar], pixels: Index
    ) -> Iterator[DepthPass | None]:
        if not own.passes:
            yield None
            return
        k, ((blocks, address),) = output.k, own.passes
        count, places = (
            self.loop.trips(own.depth, self.input.block),
            k.pointer(address, self.format.product.sum),
        )
        size = pixels * ((output.channels + (k.lanes - 1)) // k.lanes * k.lanes)
        earlier = [k.scalar(0)]  # which of the two places
        for first in k.range(0, count, blocks, earlier, nonempty=True):
            end, later = k.scalar(k.min(first + blocks, count)), size - earlier[0]
            yield DepthPass(first, end, end.equals(count), places + earlier[0], places + later)
            earlier[0] = later

    @property
    def _taps(self) -> int:
        return self.window.rows.taps * self.window.columns.taps

    def _tap_bytes(self, k: KernelBuilder) -> int:
        """Of a panel's weights, for a whole block."""
        return self.input.block * self.vectors * k.lanes * self.format.product.weight.itemsize

    def _prefetched_lines(self, k: KernelBuilder, pixels: Index) -> Index:
        """The fewer tiles a call has, the more of the next panel each must fetch."""
        if self.loop.prefetches is not None:
            return self.loop.prefetches
        lines = k.scalar(0)
        for tiles in _TILE_COUNTS:
            share = ceil_div(self._tap_bytes(k), tiles * CACHE_LINE)
            lines = k.select(k.scalar(pixels) > (tiles - 1) * self.tiling.large, share, lines)
        return lines

    def _to_next_panel(
        self, output: Output, weights: Weights, panel: Panel, first: Index, end: Index
    ) -> Index:
        """In bytes, from this panel's weights to those that are used after its blocks from `first` to `end`."""
        k, onwards = output.k, weights.vector_stride * self.vectors
        if not self.loop.in_passes:
            return onwards
        block_bytes, is_last = (
            self._taps * self._tap_bytes(k),
            output.channels < (panel.first + self.vectors) * k.lanes + 1,
        )
        return k.select(
            is_last, end * block_bytes - panel.first * weights.vector_stride, first * block_bytes + onwards
        )
