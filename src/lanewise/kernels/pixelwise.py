"""An epilogue on its own, for use between other image kernels."""

from dataclasses import dataclass

from lanewise.kernels.arguments import NoArguments
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.support.tiles import Tiling, spots


@dataclass(frozen=True)
class Pixelwise(ImageKernel):
    input: Layout
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return "pixelwise"

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: NoArguments) -> None:
        for vector, lanes, y, x, _ in spots(output, Tiling(1, 1)):
            output.store([input.load(input.at(y, x, vector), lanes)], y, x, vector, lanes)
