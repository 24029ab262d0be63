"""Float convolution on 16-bit products, with no calibration.

Each pixel's channels are scaled to a Euclidean length of `PIXEL_LENGTH` and rounded, and so are the weights
of each tap and output, to at most `FILTER_LENGTH`. By Cauchy and Schwarz no sum can then overflow 32 bits.

A scaled image is int16, in blocks of two vectors of channels. A word pairs the same lane of the two, so that
packing crosses no lanes. One more block follows, which starts with the pixel's step as a float: the real
value of 1. For a crossed product, the pixel's cross term comes next. Each group of channels has blocks and
a step of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from lanewise.codegen.builder import Carried
from lanewise.codegen.products import Product
from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.node import FLOAT, INT16, INT32, Array
from lanewise.kernels.arguments import Word
from lanewise.kernels.convolution import Convolution, ConvolutionArguments, OutputTile, Tap
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support import crossing
from lanewise.kernels.support.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.support.sums import header_row
from lanewise.kernels.support.tiles import Tiling
from lanewise.shapes.sizes import ceil_div, round_up

# Their product is 1% below 2**31, which is room for the rounding of up to `DEEPEST` channels.
PIXEL_LENGTH, FILTER_LENGTH, DEEPEST = 32_700, 65_000, 1 << 16
_LEAST_STEP = 2.0**-126  # a smaller one would be flushed to zero, as smaller inputs are
_SAFE_SQUARES = 2.0**80  # sums of squares beyond this and its reciprocal may have overflowed or underflowed
_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, which lands in the low bits


def scaled_depth(depth: int, lanes: int, product: Product) -> int:
    """The channels that a product meets. A last block of more than one vector is used whole."""
    if depth % (2 * lanes) > lanes:
        return round_up(depth, 2 * lanes)
    return round_up(depth, crossing.WORDS * product.depth) if product.crossed else depth


def scaled_channels(depth: int, lanes: int) -> int:
    """Of one group of a scaled image."""
    return (ceil_div(depth, 2 * lanes) + 1) * 2 * lanes


def scaled_filters(weights: Array, lanes: int, product: Product) -> tuple[Array, Array]:
    """The weights as int16, with their inputs in the order of a scaled image; and each output's step."""
    largest = np.maximum(weights.max(axis=(1, 2, 3)), -weights.min(axis=(1, 2, 3)))
    largest = np.maximum(largest, np.float32(_LEAST_STEP))[:, None, None, None]
    unit = weights / largest  # whose squares neither overflow nor vanish
    longest = np.sqrt(np.einsum("oirc,oirc->orc", unit, unit).max(axis=(1, 2)))
    largest_code = crossing.LARGEST_WEIGHT if product.crossed else np.iinfo(INT16).max
    steps = np.maximum(largest.ravel() * np.maximum(longest / FILTER_LENGTH, 1 / largest_code), _LEAST_STEP)
    unit *= largest / steps[:, None, None, None]

    outputs, depth, *taps = weights.shape
    codes = np.zeros((outputs, scaled_depth(depth, lanes, product), *taps), INT16)
    codes[:, :depth] = np.rint(unit, out=unit)
    paired = codes.shape[1] // (2 * lanes) * 2 * lanes
    blocks = codes[:, :paired].reshape(outputs, -1, 2, lanes, *taps)
    codes[:, :paired] = blocks.swapaxes(2, 3).reshape(outputs, paired, *taps)
    return codes, steps.astype(FLOAT)


class ScalingArguments(NamedTuple, Generic[Word]):
    blocks: Word  # of two whole vectors, in a group of the input


@dataclass(frozen=True)
class Scaling(ImageKernel):
    """Writes a scaled image. A pixel that holds NaN or infinity gets NaN for its step."""

    Arguments = ScalingArguments

    input: Layout
    epilogue: Epilogue
    rest: int  # input channels after the whole blocks
    product: Product  # that will read the result

    @property
    def label(self) -> str:
        return "scale"

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: ScalingArguments[Scalar]) -> None:
        scaled = output.image
        for y, width in output.rows():
            for x, size in Tiling(k.lanes, k.lanes).walk(k, width):
                steps = self._steps(input, own.blocks, y, x, size)
                factors = _each_lane(steps.like(1.0) / steps, size)
                terms = [k.splat(0, INT32)] * size if self.product.crossed else []
                for block, pixels in self._blocks(input, own.blocks, y, x, size, terms):
                    first = scaled.at(y, x) + block * scaled.place.block_stride
                    for i, vectors in enumerate(pixels):
                        codes = _packed([vector.multiply_add(factors[i], _ROUNDER) for vector in vectors])
                        k.store(codes, first + i * scaled.pixel_stride)
                        if terms:
                            terms[i] = crossing.add_input_terms(k, self.product, terms[i], codes)
                first = scaled.at(y, x) + (own.blocks + int(self.rest > 0)) * scaled.place.block_stride
                cross_terms = _across_lanes(terms, Vector.__add__).bitcast(FLOAT) if terms else None
                for i in range(size):
                    footer = steps.shuffle([i, k.lanes + i], cross_terms) if terms else steps.shuffle([i])
                    k.store(footer, first + i * scaled.pixel_stride)

    def _blocks(
        self, input: Image, blocks: Index, y: Index, x: Index, size: int, carry: Carried
    ) -> Iterator[tuple[Index, Iterator[list[Vector]]]]:
        """Each block, and for each pixel its one or two vectors there. Spare lanes are zero."""
        k = input.k

        def load(vector: Index, pixel: int, count: int) -> Vector:
            value = input.load(input.at(y, x, vector) + pixel * input.pixel_stride, count)
            if count == k.lanes:
                return value
            return value.shuffle(
                [min(lane, count) + k.lanes * (lane >= count) for lane in range(k.lanes)], k.splat(0)
            )

        def pixels(block: Index, channels: int) -> Iterator[list[Vector]]:
            counts = [min(channels - done, k.lanes) for done in range(0, channels, k.lanes)]
            for i in range(size):
                yield [load(block * 2 + half, i, count) for half, count in enumerate(counts)]

        for block in k.range(0, blocks, carry=carry):
            yield block, pixels(block, 2 * k.lanes)
        if self.rest:
            yield blocks, pixels(blocks, self.rest)

    def _steps(self, input: Image, blocks: Index, y: Index, x: Index, size: int) -> Vector:
        """That of pixel i, in lane i."""
        k = input.k

        def squares(factors: Sequence[Vector] | None) -> Vector:
            totals = [k.splat(0)] * size
            for _, pixels in self._blocks(input, blocks, y, x, size, totals):
                for i, vectors in enumerate(pixels):
                    for vector in vectors:
                        value = vector * factors[i] if factors else vector
                        totals[i] = value.multiply_add(value, totals[i])
            total = _across_lanes(totals, Vector.__add__)
            if not self.product.crossed:
                return total
            # No channel is longer than all those in its lane together.
            longest_lane = _across_lanes(totals, Vector.at_least)
            return total.at_least(longest_lane * (PIXEL_LENGTH / crossing.LARGEST_INPUT) ** 2)

        total = squares(None)
        too_small, too_large = total < 1 / _SAFE_SQUARES, total > _SAFE_SQUARES
        state = [total, k.splat(1 / PIXEL_LENGTH)]
        for _ in k.when(k.any(too_small | too_large), state):  # again, with those pixels brought into range
            factors = k.splat(1).replaced(too_small, _SAFE_SQUARES).replaced(too_large, 1 / _SAFE_SQUARES)
            state[:] = squares(_each_lane(factors, size)), state[1] / factors
        steps = (state[0].call("sqrt") * state[1]).at_least(_LEAST_STEP)
        return steps + (steps - steps)


def _each_lane(vector: Vector, count: int) -> list[Vector]:
    return [vector.shuffle([lane] * vector.lanes) for lane in range(count)]


def _across_lanes(vectors: list[Vector], combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """All lanes of vector i combined, in lane i. Every position has the same order, and so rounds alike."""
    lanes, distance = vectors[0].lanes, 1
    vectors = vectors + vectors[-1:] * (lanes - len(vectors))
    while distance < lanes:
        own = [lanes + lane if lane & distance else lane for lane in range(lanes)]
        across = [pick ^ distance for pick in own]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [combine(a.shuffle(own, b), a.shuffle(across, b)) for a, b in pairs]
        distance *= 2
    return vectors[0]


def _packed(codes: Sequence[Vector]) -> Vector:
    """From floats that have them in their low bits."""
    if len(codes) == 1:
        return codes[0].bitcast(INT32).converted(INT16)
    low, high = codes[0].bitcast(INT16), (codes[1].bitcast(INT32) << 16).bitcast(INT16)
    return low.shuffle([lane + lane % 2 * low.lanes for lane in range(low.lanes)], high)


@dataclass(frozen=True, kw_only=True)
class ScaledConvolution(Convolution):
    """Reads a scaled image. Each tap meets pixels with other steps, so its sums become floats at once."""

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: ConvolutionArguments[Scalar]) -> None:
        rows, columns = self.window
        one_tap = rows.taps == columns.taps == 1 and not (rows.before or rows.after)
        padding = k.filled(k.splat(0, INT16), self.input.block)
        held = k.local(self.tiling.large * self.vectors * k.lanes)  # the registers are full of integer sums
        for work in self.output_tiles(input, output, own, padding):
            places = [held + i * k.lanes for i in range(work.tile.size * work.vectors)]
            if one_tap:
                ((sums, steps),) = self._sums_by_tap(work, own.depth)
                totals = [total * step for total, step in zip(sums, steps, strict=True)]
            else:
                for place in places:
                    k.store(k.splat(0), place)
                for sums, steps in self._sums_by_tap(work, own.depth):
                    for total, step, place in zip(sums, steps, places, strict=True):
                        k.store(total.multiply_add(step, k.load(place)), place)
                totals = [k.load(place) for place in places]
            for i, total in enumerate(totals):
                column = work.header + i // work.tile.size * k.lanes
                bias, step = (header_row(k, column, row, work.vectors, FLOAT) for row in (0, 1))
                totals[i] = total.multiply_add(step, bias)
            work.store(output, totals)

    def _sums_by_tap(self, work: OutputTile, depth: Index) -> Iterator[tuple[list[Vector], list[Vector]]]:
        """Each tap's sums as floats, and the step of the pixel that each belongs to."""
        tile, k = work.tile, work.tile.k

        def pixels(row: Pointer, column: Index, block: Index) -> list[Pointer]:
            start = row + block * tile.input.place.block_stride
            return [tile.pixel(start, column, tile.column(i, 0)) for i in range(tile.size)]

        for tap_row, row in tile.rows(0, []):
            for column in k.range(0, self.window.columns.taps):
                footers = pixels(row, column, self.block_count(depth))
                sums = self._first_tap_sums(work, footers, tap_row * self.window.columns.taps + column)
                for block, channels in self.blocks(k, depth, sums):
                    weights = self.tap_weights(work, block, channels, tap_row, column)
                    self.accumulate(work, sums, Tap(pixels(row, column, block), weights, channels))
                steps = [k.broadcast(footer) for footer in footers]
                yield [total.converted(FLOAT) for total in sums], steps * work.vectors

    def _first_tap_sums(self, work: OutputTile, footers: list[Pointer], tap: Index) -> list[Vector]:
        """Zero, less the cross terms that a crossed product will add."""
        k, vectors = work.tile.k, work.vectors
        if not self.product.crossed:
            return [k.splat(0, INT32)] * (work.tile.size * vectors)
        of_pixels = [k.broadcast(footer + 2, INT32) for footer in footers]
        of_filters = [
            header_row(k, work.header + j * k.lanes, tap + 2, vectors, INT32) for j in range(vectors)
        ]
        return [negated - term for negated in of_filters for term in of_pixels]
