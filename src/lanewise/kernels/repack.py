"""Between planes (NCHW) and vectors of channels, as an image kernel, so that it can work in scratch."""

from dataclasses import dataclass

from lanewise.codegen.transpose import load_transposed
from lanewise.kernels.arguments import NoArguments
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.support.tiles import Tiling

PLANES = Layout(block=1, pixel_stride=1)


@dataclass(frozen=True)
class Repack(ImageKernel):
    """Transposes squares of pixels by channels. One side is `PLANES`."""

    input: Layout
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return "from planes" if self.input == PLANES else "to planes"

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: NoArguments) -> None:
        planes, blocks = (input, output.image) if self.input == PLANES else (output.image, input)
        for vector, (count,) in output.panels():
            for y, width in output.rows():
                for x, size in Tiling(k.lanes, k.lanes).walk(k, width):
                    first_channel = planes.at(y, x, vector * k.lanes)
                    channels = [first_channel + c * planes.place.block_stride for c in range(count)]
                    pixels = [blocks.at(y, x, vector) + i * blocks.pixel_stride for i in range(size)]
                    loads, stores = (channels, pixels) if planes is input else (pixels, channels)
                    lines = load_transposed(k, loads, len(stores), self.input.dtype)
                    for line, pointer in zip(lines, stores, strict=True):
                        k.store(line, pointer, len(loads))
