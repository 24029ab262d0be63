"""Nearest and bilinear resizing, at coordinates that were worked out while planning."""

from dataclasses import dataclass

from lanewise.codegen.values import Index, Pointer, Vector
from lanewise.kernels.channelwise import vectors_and_tiles
from lanewise.kernels.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.tiles import Tiling

ENTRY = 3  # 32-bit words: the pixels on either side, then the share of the second as a float


@dataclass(frozen=True)
class Resampling(ImageKernel):
    """Own arguments: the source, and a table with an entry for each output row and one for each column."""

    linear: bool
    source: Layout
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return "resize linear" if self.linear else "resize nearest"

    def emit(self, k: KernelBuilder) -> None:
        output = Output(k, self.epilogue)
        source = Image(k, self.source, k.source_shift)
        rows, columns = (Image(k, Layout(0, 0)).origin.to("i32") for _ in range(2))

        def sides(entry: Pointer) -> list[Index]:
            return [k.load_integer(entry + side).resized(k.word) for side in range(1 + self.linear)]

        def blend(values: list[Vector], entry: Pointer) -> Vector:
            if not self.linear:
                return values[0]
            return (values[1] - values[0]).multiply_add(k.broadcast(entry + 2), values[0])

        for vector, count, y, x, _ in vectors_and_tiles(output, Tiling(1, 1)):
            row, column = rows + y * ENTRY, columns + x * ENTRY
            lines = [
                blend([source.load(source.at(i, j, vector), count) for j in sides(column)], column)
                for i in sides(row)
            ]
            output.store([blend(lines, row)], y, x, vector, count)
