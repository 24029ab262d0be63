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
    Weights,
    WeightsArgument,
    ZeroPoint,
)
from lanewise.kernels.support.panels import BlockLoop, Header, OutputTile
from lanewise.kernels.support.tiles import Tile, Tiling
from lanewise.targets import CACHE_LINE


class ConvolutionArguments(NamedTuple, Generic[Word]):
    weights: WeightsArgument[Word]  # in panels
    depth: Word  # input channels
    zero: tuple[Address[Word], ...] = ()  # the input's zero point, if the format reads one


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
        return {**super().lengths(), "zero": int(self.format.reads_zero_point)}

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: ConvolutionArguments[Scalar]) -> None:
        tiles = self._tiles(input, output, own, ZeroPoint(k, self.input, own.zero))
        self.format.compute(k, tiles, most_sums=self.tiling.large * self.vectors)

    def _tiles(
        self, input: Image, output: Output, own: ConvolutionArguments[Scalar], zero: ZeroPoint
    ) -> Iterator[OutputTile]:
        k, weights, product = input.k, Weights(output, own.weights), self.format.product
        for panel in output.panels(self.vectors, self.last_panel):
            header = Header(k, weights.at(panel.first).to(element_type(product.sum)), len(panel.counts))
            filters = header.start + self.format.header_rows(self.window) * header.vectors * k.lanes
            filters = filters.to(element_type(product.weight))
            for y, width in output.rows():
                for x, size in self.tiling.walk(k, width):
                    yield OutputTile(
                        tile=Tile(input, self.window, output.extents, zero.padding, y, x, size),
                        output=output,
                        y=y,
                        x=x,
                        panel=panel,
                        header=header,
                        filters=filters,
                        product=product,
                        depth=own.depth,
                        zero=zero,
                        loop=self.loop,
                        prefetch_distance=self._prefetch_distance(k, weights, (y - k.first) * width + x),
                    )

    def _prefetch_distance(self, k: KernelBuilder, weights: Weights, pixel: Index) -> Index:
        """Successive tiles fetch successive lines, so the next panel arrives while this one is in use."""
        tap_bytes = self.input.block * self.vectors * k.lanes * self.format.product.weight.itemsize
        last_line = max(tap_bytes // CACHE_LINE - self.loop.prefetches, 0)
        line = k.min(pixel // self.tiling.small * self.loop.prefetches, last_line)
        return weights.vector_stride * self.vectors + line * CACHE_LINE
