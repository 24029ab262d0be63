"""Nearest and bilinear resizing, at coordinates that were worked out while planning."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from lanewise.codegen.values import INT32, Index, Pointer, Scalar, Vector
from lanewise.graph.node import Array
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.support.tiles import Tiling, spots

_ENTRY = 3  # 32-bit words: the pixels on either side, then the share of the second as a float


def coordinate_table(places: Array) -> Array:
    """An entry for each output row or column, from the place in the input where it lies."""
    shares = (places % 1).astype(np.float32).view(INT32)
    return np.stack([np.floor(places).astype(INT32), np.ceil(places).astype(INT32), shares], axis=1)


class ResamplingArguments(NamedTuple, Generic[Word]):
    rows: Address[Word]  # each a `coordinate_table`
    columns: Address[Word]


@dataclass(frozen=True)
class Resampling(ImageKernel):
    Arguments = ResamplingArguments

    linear: bool
    input: Layout
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return "resize linear" if self.linear else "resize nearest"

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: ResamplingArguments[Scalar]) -> None:
        rows, columns = k.pointer(own.rows, INT32), k.pointer(own.columns, INT32)

        def sides(entry: Pointer) -> list[Index]:
            return [k.load_integer(entry + side).resized(k.word) for side in range(1 + self.linear)]

        def blend(values: list[Vector], entry: Pointer) -> Vector:
            if not self.linear:
                return values[0]
            return (values[1] - values[0]).multiply_add(k.broadcast(entry + 2), values[0])

        for vector, lanes, y, x, _ in spots(output, Tiling(1, 1)):
            row, column = rows + y * _ENTRY, columns + x * _ENTRY
            lines = [
                blend([input.load(input.at(i, j, vector), lanes) for j in sides(column)], column)
                for i in sides(row)
            ]
            output.store([blend(lines, row)], y, x, vector, lanes)
