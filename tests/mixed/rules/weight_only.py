"""Weights in a few bits, with float activations."""

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import CHANNELS, FLOAT, INT8, INT32
from tests.mixed.graph import Grid, Sample, need
from tests.mixed.rules import products
from tests.mixed.rules.images import pick_image
from tests.mixed.rules.quantised import dequantised
from tests.support.weight_only import Blocks


def _rows(g):
    """Now and then through a wider layer first, as a product of few terms has only one block."""
    x = g.pick([FLOAT], products.MATRIX_RANKS, lambda x: 0 < (x.shape[-1] or 0) <= 256)
    if g.chance(0.5):
        x = products.multiply(g, x, g.stored(g.filters((x.shape[-1], g.one_of(64, 72, 96)), x.shape[-1])))
    return x


def _blocks(g, shape, block, zeros=("none", "whole")):
    return Blocks(shape, block, g.one_of(2, 4, 4, 8), g.rng.choice(zeros), g.rng.getrandbits(32))


def _in_blocks(g, shape, axis):
    size = g.one_of(4, 8, 16, 20, 32)
    blocks = _blocks(g, shape, [size if i == axis else 1 for i in range(2)])
    need(blocks.bits > 2)  # which the opset lacks
    operands = blocks.typed(g.chance(0.5))
    return g.add("DequantizeLinear", *operands, bound=lambda *_: 0, dtype=FLOAT, axis=axis, block_size=size)


def _per_channel(g, shape):
    scales = np.float32(g.integers(50, 99, shape[0]) / 9999 / np.prod(shape[1:]) ** 0.5)
    return dequantised(g, g.stored(g.integers(*g.one_of((-8, 7), (-127, 127)), shape, INT8), Grid(scales, 0)))


def matmul_nbits(g):
    need(g.is_onnx)
    x, outputs = _rows(g), g.rng.choice(CHANNELS)
    blocks = _blocks(g, (outputs, x.shape[-1]), (1, g.one_of(16, 32, 64)), ("none", "whole", "float"))
    (operands, attributes), bias = blocks.matmul_nbits(), g.random([outputs]) if g.chance(0.5) else None

    def bound(result, x, *others):
        return bounds.product(g.is_fast, -1, -1)(result, x, Sample(blocks.real), others[-1])

    return g.add("com.microsoft.MatMulNBits", x, *operands, None, bias, bound=bound, **attributes)


def matrix(g):
    x, outputs = _rows(g), g.rng.choice(CHANNELS)
    if g.is_onnx and g.chance(0.4):
        return products.multiply(g, x, _in_blocks(g, (x.shape[-1], outputs), g.one_of(0, 0, 1)))
    shape = outputs, x.shape[-1]
    weights = _in_blocks(g, shape, 1) if g.is_onnx and g.chance(0.5) else _per_channel(g, shape)
    return products.multiply(g, x, products.swapped(g, weights))


def pointwise(g):
    need(g.is_onnx)
    x = pick_image(g)
    need(x.shape[1])
    weights = _per_channel(g, (g.rng.choice(CHANNELS), x.shape[1], 1, 1))
    return g.add("Conv", x, weights, bound=bounds.product(g.is_fast, 1, 1))


def embedding(g):
    shape = g.one_of((130, 32), (111, 40), (300, 17))
    numbers = g.pick([INT32], (1, 2))
    if g.is_onnx and g.chance(0.5):
        blocks = Blocks(shape, (1, 16), seed=g.rng.getrandbits(32))
        values, *parameters = blocks.typed(g.chance(0.5))
        operands = values, numbers, *parameters
        return g.add(
            "com.microsoft.GatherBlockQuantized", *operands, bound=bounds.exact, dtype=FLOAT, block_size=16
        )
    table = _in_blocks(g, shape, g.one_of(0, 1)) if g.is_onnx and g.chance(0.5) else _per_channel(g, shape)
    indices = g.either("Mod", "FLOOR_MOD", numbers, np.array(shape[0], INT32), bound=bounds.exact)
    return g.either("Gather", "GATHER", table, indices)


RULES = (matmul_nbits, matmul_nbits, matrix, matrix, pointwise, embedding)
