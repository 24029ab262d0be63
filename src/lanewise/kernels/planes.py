"""Between planes (NCHW) and vectors of channels, as an image kernel, so that it can work in scratch."""

from dataclasses import dataclass

from lanewise.codegen.transpose import load_transposed
from lanewise.kernels.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.tiles import Tiling

PLANES = Layout(1, 1)


@dataclass(frozen=True)
class Replane(ImageKernel):
    """Transposes squares of pixels by channels. One side is `PLANES`. Own argument: the source."""

    source: Layout
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return "from planes" if self.source == PLANES else "to planes"

    def emit(self, k: KernelBuilder) -> None:
        output = Output(k, self.epilogue)
        source = Image(k, self.source, k.source_shift)
        planes, blocks = (source, output.target) if self.source == PLANES else (output.target, source)
        for vector, (count,) in output.panels():
            for y, width in output.rows():
                for x, size in Tiling(k.lanes, k.lanes).walk(k, width):
                    channels = [
                        planes.at(y, x, vector * k.lanes) + c * planes.strides.block for c in range(count)
                    ]
                    pixels = [blocks.at(y, x, vector) + i * blocks.pixel_stride for i in range(size)]
                    loads, stores = (channels, pixels) if planes is source else (pixels, channels)
                    for line, pointer in zip(load_transposed(k, loads, len(stores)), stores, strict=True):
                        k.store(line, pointer, len(loads))
