"""Dynamic int16 quantisation with Winograd's inner product, which trades a multiplication for two additions:

    x0 * w0 + x1 * w1  =  (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1

The last two terms are the cross terms. One is worked out once for each pixel, and the other once for each
filter. In integers that wrap around at 32 bits the result is exact, provided that x + w fits 16 bits.

This pays where additions have units of their own. Crossing half of the bundles keeps all units busy.
"""

import math
from collections.abc import Iterator

import numpy as np

from lanewise.codegen.products import PRODUCTS, Product
from lanewise.codegen.values import Index, Pointer, Vector
from lanewise.graph.node import FLOAT, INT16, INT32, Array, DType, Node, constant
from lanewise.graph.window import Window
from lanewise.kernels.formats.dynamic_int16 import DynamicInt16
from lanewise.kernels.formats.format import Overheads
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.quantising import PIXEL_LENGTH, Footers, Quantising
from lanewise.kernels.support.multiply import Tap, broadcast_bundle, bundles, multiply_bundle
from lanewise.kernels.support.panels import OutputTile
from lanewise.kernels.support.rows import across_lanes
from lanewise.shapes.sizes import round_up
from lanewise.targets import Target

_PRODUCT = PRODUCTS["vpdpwssd"]
_RUN = 4  # bundles, of which the first two are crossed
_LARGEST_INPUT, _LARGEST_WEIGHT = 20_000, 12_760
_CYCLES, _LOAD_CYCLES = 0.4, 0.55  # for a bundle: to multiply it by one vector, and to load it


class _CrossTerms(Footers):
    """A pixel's cross term follows its scale."""

    def __init__(self, k: KernelBuilder, size: int) -> None:
        super().__init__(k, size)
        self.carried = [k.splat(0, INT32)] * size  # each is spread over the lanes

    def include(self, pixel: int, values: Vector) -> None:
        k, pairs = self.k, values.bitcast(INT32)
        zero, lanes = pairs.lanes, range(k.lanes)
        picks = [i + 1 if i % _RUN == 0 and i < zero else zero for i in lanes]
        partners = pairs.shuffle(picks, pairs.like(0))
        own = pairs if pairs.lanes == k.lanes else pairs.shuffle([min(i, zero) for i in lanes], pairs.like(0))
        factors = own.bitcast(INT16), partners.bitcast(INT16)
        self.carried[pixel] = _PRODUCT.accumulate(k, self.carried[pixel], *factors)

    def contents(self, scales: Vector) -> Iterator[Vector]:
        terms = across_lanes(self.carried, Vector.__add__).bitcast(FLOAT)
        return (scales.shuffle([i, self.k.lanes + i], terms) for i in range(self.size))


class CrossedQuantising(Quantising):
    def footers(self, k: KernelBuilder, size: int) -> Footers:
        return _CrossTerms(k, size)

    def squared_lengths(self, by_lane: list[Vector]) -> Vector:
        """Longer, where a channel could be too large. None is longer than all those in its lane together."""
        lengths, longest_lanes = super().squared_lengths(by_lane), across_lanes(by_lane, Vector.at_least)
        return lengths.at_least(longest_lanes * (PIXEL_LENGTH / _LARGEST_INPUT) ** 2)


class CrossedInt16(DynamicInt16):
    """The header goes on with the filters' cross terms, negated: a row for each tap."""

    overheads = Overheads(input_vector=2.4, input_pixel=13, tap=1.1)
    quantising, largest_weight = CrossedQuantising, _LARGEST_WEIGHT

    @classmethod
    def products(cls, input: DType, target: Target) -> list[Product]:
        return [_PRODUCT] if target.spare_adders and _PRODUCT in super().products(input, target) else []

    def can_dequantise(self, depth: int, lanes: int) -> bool:
        return False

    def cycles(self, output_vectors: float = math.inf) -> float:
        """A lone vector of outputs takes a load for each bundle, which leaves crossing nothing to gain."""
        return max(_CYCLES, _LOAD_CYCLES / output_vectors)

    def panel_widths(self, output_vectors: int) -> tuple[int, ...]:
        """One vector is held up by loads of inputs, and four by loads of weights."""
        return (2, 3) if output_vectors > 1 else (1,)

    def most_pixels(self, target: Target, vectors: int, width: int | None, reloads: bool) -> int:
        """Registers also hold two bundles of each factor, and the two sums of them."""
        return (target.registers - 2 * vectors - 4) // vectors

    def padded_depth(self, channels: int, lanes: int) -> int:
        return round_up(super().padded_depth(channels, lanes), _RUN * _PRODUCT.depth)

    def header_rows(self, window: Window) -> int:
        return super().header_rows(window) + window.rows.taps * window.columns.taps

    def pack(self, weights: Node, bias: Array, window: Window, lanes: int) -> tuple[list[Array], Node]:
        rows, quantised = super().pack(weights, bias, window, lanes)
        values = quantised.value()
        runs = values.reshape(len(values), -1, _RUN, _PRODUCT.depth, values[0, 0].size)
        terms = np.einsum("orct,orct->ot", runs[:, :, 0], runs[:, :, 1], dtype=INT32)
        return [*rows, *-terms.T], constant(values)

    def first_tap_sums(self, work: OutputTile, footers: list[Pointer], tap: Index) -> list[Vector]:
        """Less the cross terms that the products will add."""
        of_pixels = [work.tile.k.broadcast(footer + 2, INT32) for footer in footers]
        of_filters = [work.header.load(tap + 2, j, INT32) for j in range(work.vectors)]
        return [negated - term for negated in of_filters for term in of_pixels]

    def multiply(self, k: KernelBuilder, sums: list[Vector], tap: Tap) -> None:
        for part, bundle in bundles(k, _PRODUCT, sums, tap, unroll=_RUN):
            if bundle % _RUN == 0:
                _multiply_crossed(k, sums, part, bundle)
            elif bundle % _RUN > 1:
                multiply_bundle(k, _PRODUCT, sums, part, bundle)


def _multiply_crossed(k: KernelBuilder, sums: list[Vector], tap: Tap, first: int) -> None:
    """Two bundles. The sums gain both cross terms too."""
    size, vectors, width = len(tap.pixels), len(sums) // len(tap.pixels), k.lanes * _PRODUCT.depth
    both = first, first + 1
    weights = [
        [k.load_run(tap.weights + (bundle * vectors + j) * width, width, INT16) for bundle in both]
        for j in range(vectors)
    ]
    for i in range(size):
        x0, x1 = (broadcast_bundle(k, _PRODUCT, tap, i, bundle) for bundle in both)
        for j, (w0, w1) in enumerate(weights):
            sums[j * size + i] = _PRODUCT.accumulate(k, sums[j * size + i], x0 + w1, x1 + w0)
            k.pin_in_registers([sums[j * size + i]])
