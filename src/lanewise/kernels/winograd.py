"""Winograd's transforms, between which a 3x3 convolution is one 1x1 convolution per position in a tile.

A tile of m x m outputs then takes (m + 2)**2 multiplies instead of 9 * m * m. The transformed tensors have
one pixel per tile, and one group of channels per position. For both kernels `first` and `last` count rows
of tiles.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Generic, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.node import FLOAT, Array, DType
from lanewise.graph.window import Window, WindowAxis
from lanewise.kernels.arguments import Address, Word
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
from lanewise.kernels.support.repair import DirectRows, Magnitudes, OriginalArguments
from lanewise.kernels.support.tiles import Tile

SIZES = (2, 4)
# Polynomials are evaluated at zero, at plus and minus these, and at infinity.
_FLOAT_POINTS = {2: (1.0,), 4: (0.5**0.5, 2**0.5)}  # these lose the fewest bits
_INTEGER_POINTS = {2: (1,), 4: (1, 2)}  # with these, transformed 9-bit values and weights fit 16 bits


class Transforms(NamedTuple):
    """outputs @ ((filters @ g) * (inputs @ d)) is `gain` times the correlation of d with g."""

    inputs: Array
    filters: Array
    outputs: Array
    gain: int


@cache
def transforms(size: int, whole: bool) -> Transforms:
    """With `whole`, all three matrices are of integers, and the result is exact."""
    pairs = (_INTEGER_POINTS if whole else _FLOAT_POINTS)[size]
    points = np.array([0.0, *[sign * point for point in pairs for sign in (1, -1)]])
    others = [np.delete(points, i) for i in range(len(points))]
    inputs = np.array([np.append(polynomial.polyfromroots(roots), 0) for roots in others])
    inputs = np.round(np.vstack([inputs, polynomial.polyfromroots(points)]), 12)
    divisors = np.array([*[np.prod(point - roots) for point, roots in zip(points, others, strict=True)], 1])
    filters = np.vstack([np.vander(points, 3, increasing=True), [0, 0, 1]])
    outputs = np.round(np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]]).T, 12)
    if not whole:
        return Transforms(inputs, filters / divisors[:, None], outputs, 1)
    gain = math.lcm(*divisors.astype(int))
    return Transforms(inputs, filters, outputs * (gain // divisors), gain)


def exact_bits(size: int) -> int:
    """Of a signed sum of integers. Sums wrap around at 32 bits, and the gain's factors of two use some."""
    return 32 - _twos(transforms(size, True).gain ** 2)


def _twos(number: int) -> int:
    return (number & -number).bit_length() - 1


def _without_gain(size: int, value: Vector) -> Vector:
    """An odd factor has an inverse modulo 2**32, so multiplying by that divides exactly."""
    if value.dtype == FLOAT:
        return value
    gain = transforms(size, True).gain ** 2
    inverse = pow(gain >> _twos(gain), -1, 1 << 32)
    return (value if inverse == 1 else value * inverse) >> _twos(gain)


def _weighted_sum(terms: Sequence[tuple[float, Vector]]) -> Vector:
    (weight, first), *rest = sorted([term for term in terms if term[0]], key=lambda term: term[0] != 1)
    total = first if weight == 1 else first * weight
    for weight, value in rest:
        if weight == 1:
            total += value
        elif weight == -1:
            total -= value
        else:
            total = value.multiply_add(weight, total)
    return total


def _spread(size: int, values: Sequence[Vector]) -> list[Vector]:
    """The input matrix times `values`. The rows for a point and its negative share their halves."""
    rows = [
        list(zip(row, values, strict=True))
        for row in transforms(size, values[0].dtype != FLOAT).inputs.tolist()
    ]
    results = [_weighted_sum(rows[0])]
    for row in rows[1:-1:2]:
        even, odd = _weighted_sum(row[0::2]), _weighted_sum(row[1::2])
        results += even + odd, even - odd
    return [*results, _weighted_sum(rows[-1])]


def _collect(size: int, values: Sequence[Vector]) -> list[Vector]:
    """The output matrix times `values`. Even powers see the sum of two points, odd ones their difference."""
    results = []
    for power, row in enumerate(transforms(size, values[0].dtype != FLOAT).outputs.tolist()):
        pairs = range(1, size + 1, 2)
        terms = [
            (row[i], values[i] - values[i + 1] if power % 2 else values[i] + values[i + 1]) for i in pairs
        ]
        results.append(_weighted_sum([(row[0], values[0]), (row[-1], values[-1]), *terms]))
    return results


def _tiles(output: Output, across: Index) -> Iterator[tuple[Index, int, Index, Index]]:
    """A vector of channels, its lanes, and the row and column of a tile."""
    k = output.k
    for vector, (count,) in output.panels():
        for y in k.range(k.first, k.last, nonempty=True):
            for x in k.range(0, across, nonempty=True):
                yield vector, count, y, x


def _load_run(k: KernelBuilder, start: Pointer, stride: Index, count: int, dtype: DType) -> list[Vector]:
    return [k.load(start + i * stride, dtype) for i in range(count)]


def _store_run(k: KernelBuilder, values: Sequence[Vector], start: Pointer, stride: Index) -> None:
    for i, value in enumerate(values):
        k.store(value, start + i * stride)


class WinogradInputArguments(NamedTuple, Generic[Word]):
    vectors: Word  # in the group of each position
    zero: tuple[Address[Word], ...] = ()  # the input's zero point, if it is in bytes


@dataclass(frozen=True)
class WinogradInput(ImageKernel):
    Arguments = WinogradInputArguments

    size: int
    columns: WindowAxis  # of the tiles over the input
    input: Layout
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return f"winograd {self.size}x{self.size}"

    def lengths(self) -> Mapping[str, int]:
        return {**super().lengths(), "zero": int(self.input.dtype.itemsize == 1)}

    def emit(
        self, k: KernelBuilder, input: Image, output: Output, own: WinogradInputArguments[Scalar]
    ) -> None:
        span, position_stride = self.size + 2, own.vectors * output.image.place.block_stride
        dtype, zero = self.epilogue.output.dtype, ZeroPoint(k, self.input, own.zero)
        halfway = k.local(span * span * k.lanes, dtype)
        centre = k.cast(zero.value, dtype)
        window = Window(WindowAxis(span, self.size), self.columns)
        for vector, count, y, x in _tiles(output, output.extents.width):
            tile = Tile(input, window, output.extents, zero.padding, y, x, 1)
            for row, left in tile.rows(vector, []):
                line = [k.splat(0, dtype)] * span
                with k.when((tile.top + row).within(output.extents.input_height), line):
                    pixels = [input.load(tile.pixel(left, 0, j), count) for j in range(span)]
                    if own.zero:
                        pixels = [pixel.converted(dtype) - centre for pixel in pixels]
                    line[:] = _spread(self.size, pixels)
                _store_run(k, line, halfway + row * k.lanes, span * k.lanes)
            for column in k.range(0, span):
                line = _spread(
                    self.size, _load_run(k, halfway + column * (span * k.lanes), k.lanes, span, dtype)
                )
                top = output.image.at(y, x, vector) + column * position_stride
                _store_run(k, line, top, span * position_stride)


class WinogradOutputArguments(NamedTuple, Generic[Word]):
    bias: WeightsArgument[Word]
    height: Word  # of the output, in pixels
    vectors: Word  # in the group of each position
    original: tuple[OriginalArguments[Word], ...]  # for floats


@dataclass(frozen=True)
class WinogradOutput(ImageKernel):
    Arguments = WinogradOutputArguments

    size: int
    input: Layout
    epilogue: Epilogue
    original: Layout | None  # of the convolution's own input. Integers need none, as their sums are exact.
    is_lossy: bool  # the format of the products

    @property
    def label(self) -> str:
        return "winograd output"

    def lengths(self) -> Mapping[str, int]:
        return {**super().lengths(), "original": int(self.original is not None)}

    def emit(
        self, k: KernelBuilder, input: Image, output: Output, own: WinogradOutputArguments[Scalar]
    ) -> None:
        size, span, bias = self.size, self.size + 2, Weights(output, own.bias)
        position_stride = own.vectors * input.place.block_stride
        dtype = self.input.dtype
        halfway = k.local(size * span * k.lanes, dtype)
        direct = self.original and DirectRows(output, self.original, own.original[0], bias, size)
        for vector, count, y, x in _tiles(output, output.extents.input_width):
            for column in k.range(0, span):
                top = input.at(y, x, vector) + column * position_stride
                line = _collect(size, _load_run(k, top, span * position_stride, span, dtype))
                _store_run(k, line, halfway + column * k.lanes, span * k.lanes)
            rows, magnitudes = k.min(size, own.height - y * size), Magnitudes(k)
            for row in k.range(0, rows, carry=magnitudes.bounds, nonempty=True):
                line = _collect(size, _load_run(k, halfway + row * (span * k.lanes), k.lanes, span, dtype))
                for j, value in enumerate(line):
                    with (
                        k.when(output.extents.width - j > x * size, magnitudes.bounds) if j else nullcontext()
                    ):
                        if direct:
                            magnitudes.include(value)
                        biased = _without_gain(size, value) + k.load_constant(bias.at(vector), dtype=dtype)
                        output.store([biased], y * size + row, x * size + j, vector, count)
            if direct:
                with k.when(magnitudes.are_suspect(self.is_lossy)):
                    for row in k.range(0, rows, nonempty=True):
                        direct.compute(y * size + row, x * size, vector, count)
