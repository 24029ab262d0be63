"""Winograd's transforms, between which a 3x3 convolution is one 1x1 convolution per position in a tile.

A tile of m x m outputs then takes (m + 2)**2 multiplies instead of 9 * m * m. The transformed tensors have
one pixel per tile, and one group of channels per position. For both kernels `first` and `last` count rows
of tiles, and their own arguments end with the number of vectors in a group.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from lanewise.codegen.values import Vector
from lanewise.graph.node import Array
from lanewise.graph.window import Slide, Window
from lanewise.kernels.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.tiles import Tile

# Polynomials are evaluated at zero, at plus and minus these, and at infinity. These lose the fewest bits.
POINTS = {2: (1.0,), 4: (0.5**0.5, 2**0.5)}


@cache
def matrices(size: int) -> tuple[Array, Array, Array]:
    """For inputs, filters and outputs: outputs @ ((filters @ g) * (inputs @ d)) correlates d with g."""
    points = np.array([0.0, *[sign * point for point in POINTS[size] for sign in (1, -1)]])
    others = [np.delete(points, i) for i in range(len(points))]
    inputs = [*[[*polynomial.polyfromroots(roots), 0] for roots in others], polynomial.polyfromroots(points)]
    scales = np.array([[np.prod(point - roots)] for point, roots in zip(points, others, strict=True)])
    filters = np.vstack([np.vander(points, 3, increasing=True) / scales, [0, 0, 1]])
    outputs = np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]]).T
    return np.round(inputs, 12), filters, np.round(outputs, 12)


def _weighted_sum(terms: Sequence[tuple[float, Vector]]) -> Vector:
    (weight, first), *rest = sorted([term for term in terms if term[0]], key=lambda term: term[0] != 1)
    total = first if weight == 1 else first * weight
    for weight, value in rest:
        total = (
            total + value
            if weight == 1
            else total - value
            if weight == -1
            else value.multiply_add(weight, total)
        )
    return total


def _spread(size: int, values: Sequence[Vector]) -> list[Vector]:
    """The input matrix times `values`. The rows for a point and its negative share their halves."""
    rows = [list(zip(row, values, strict=True)) for row in matrices(size)[0].tolist()]
    results = [_weighted_sum(rows[0])]
    for row in rows[1:-1:2]:
        even, odd = _weighted_sum(row[0::2]), _weighted_sum(row[1::2])
        results += even + odd, even - odd
    return [*results, _weighted_sum(rows[-1])]


def _collect(size: int, values: Sequence[Vector]) -> list[Vector]:
    """The output matrix times `values`. Even powers see the sum of two points, odd ones their difference."""
    results = []
    for power, row in enumerate(matrices(size)[2].tolist()):
        pairs = range(1, size + 1, 2)
        terms = [
            (row[i], values[i] - values[i + 1] if power % 2 else values[i] + values[i + 1]) for i in pairs
        ]
        results.append(_weighted_sum([(row[0], values[0]), (row[-1], values[-1]), *terms]))
    return results


@dataclass(frozen=True)
class WinogradInput(ImageKernel):
    size: int
    columns: Slide  # of the tiles over the source
    source: Layout
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return f"winograd {self.size}x{self.size}"

    def emit(self, k: KernelBuilder) -> None:
        output, span = Output(k, self.epilogue), self.size + 2
        source, target = Image(k, self.source, k.source_shift), output.target
        position_stride = k.next_word() * target.strides.block
        zeros, halfway = k.filled(0.0, k.lanes), k.local(span * span * k.lanes)
        window = Window(Slide(span, self.size), self.columns)
        for vector, (count,) in output.panels():
            for y in k.range(k.first, k.last, nonempty=True):
                for x in k.range(0, output.extents.width, nonempty=True):
                    tile = Tile(source, window, output.extents, zeros, y, x, 1)
                    for i, row in tile.rows(vector, []):
                        line = [k.splat(0)] * span
                        for _ in k.when((tile.top + i).within(output.extents.source_height), line):
                            line[:] = _spread(
                                self.size, [source.load(tile.pixel(row, 0, j), count) for j in range(span)]
                            )
                        for j, value in enumerate(line):
                            k.store(value, halfway + i * k.lanes + j * span * k.lanes)
                    for j in k.range(0, span):
                        column = [k.load(halfway + j * (span * k.lanes) + i * k.lanes) for i in range(span)]
                        for i, value in enumerate(_spread(self.size, column)):
                            k.store(
                                value,
                                target.at(y, x, vector) + j * position_stride + i * span * position_stride,
                            )


@dataclass(frozen=True)
class WinogradOutput(ImageKernel):
    """Own arguments: the source, the bias, the target's height, and the vectors in a group."""

    size: int
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return "winograd output"

    def emit(self, k: KernelBuilder) -> None:
        output, size, span = Output(k, self.epilogue), self.size, self.size + 2
        source, bias = Image(k, Layout(k.lanes, k.lanes), k.source_shift), Image(k, Layout(k.lanes, 0))
        height, position_stride = k.next_word(), k.next_word() * source.strides.block
        halfway = k.local(size * span * k.lanes)
        for vector, (count,) in output.panels():
            for y in k.range(k.first, k.last, nonempty=True):
                for x in k.range(0, output.extents.source_width, nonempty=True):
                    for j in k.range(0, span):
                        top = source.at(y, x, vector) + j * position_stride
                        column = [k.load(top + i * span * position_stride) for i in range(span)]
                        for i, value in enumerate(_collect(size, column)):
                            k.store(value, halfway + j * k.lanes + i * span * k.lanes)
                    for i in k.range(0, k.min(size, height - y * size), nonempty=True):
                        line = [k.load(halfway + i * (span * k.lanes) + j * k.lanes) for j in range(span)]
                        for j, value in enumerate(_collect(size, line)):
                            for _ in k.when(output.extents.width - j > x * size) if j else [None]:
                                biased = value + k.load(bias.at(0, 0, vector))
                                output.store([biased], y * size + i, x * size + j, vector, count)
