"""Winograd's inner product, which trades one multiplication for two additions:

    x0 * w0 + x1 * w1  =  (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1

The last two terms are the cross terms. One is worked out once for each pixel, and the other once for each
filter. In integers that wrap around at 32 bits the result is exact, provided that x + w fits 16 bits.

This pays where additions have units of their own. Crossing half of the words keeps all units busy.
"""

import numpy as np

from lanewise.codegen.products import Product
from lanewise.codegen.values import Vector
from lanewise.graph.node import INT16, INT32, Array
from lanewise.kernels.kernel import KernelBuilder

WORDS = 4  # in a run, of which the first two are crossed
LARGEST_INPUT, LARGEST_WEIGHT = 20_000, 12_760


def accumulate_crossed(
    k: KernelBuilder, product: Product, sums: Vector, inputs: list[Vector], weights: list[Vector]
) -> Vector:
    """Two words of each factor. The sums gain both cross terms too."""
    return product.accumulate(k, sums, inputs[0] + weights[1], inputs[1] + weights[0])


def add_input_terms(k: KernelBuilder, product: Product, sums: Vector, codes: Vector) -> Vector:
    """`codes` are adjacent channels of one pixel. Their cross term is spread over the lanes."""
    words = codes.bitcast(INT32)
    zero, lanes = words.lanes, range(k.lanes)
    partners = words.shuffle([i + 1 if i % WORDS == 0 and i < zero else zero for i in lanes], words.like(0))
    own = words if words.lanes == k.lanes else words.shuffle([min(i, zero) for i in lanes], words.like(0))
    return product.accumulate(k, sums, own.bitcast(INT16), partners.bitcast(INT16))


def weight_terms(codes: Array) -> Array:
    """The cross term of each output and tap, from (outputs, inputs, rows, columns)."""
    runs = codes.reshape(len(codes), -1, WORDS, 2, codes[0, 0].size)
    terms: Array = np.einsum("orct,orct->ot", runs[:, :, 0], runs[:, :, 1], dtype=INT32)
    return terms
