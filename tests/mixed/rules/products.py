"""Matrix products of floats, and attention."""

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import BOOL, CHANNELS, EXTENTS, FLOAT
from tests.mixed.graph import need
from tests.mixed.rules.rows import softmax_of

MATRIX_RANKS = range(2, 5)


def swapped(g, x):
    return g.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def factors(g, x, dtype):
    """`x` and a tensor of `dtype`, in an order in which they can be multiplied."""
    if dtype == x.dtype and g.chance(0.2):
        return g.rng.sample([x, swapped(g, x)], 2)
    is_left, first = g.chance(0.7), g.one_of(0, 0, x.rank - 2)

    def suits(y):
        if y.dtype != dtype or y.rank not in (2, x.rank):
            return False
        left, right = (x, y) if is_left else (y, x)
        same_batch = y.rank == 2 or all(x.extents(i) == y.extents(i) for i in range(x.rank - 2))
        return same_batch and left.extents(-1) == right.extents(-2)

    other = g.find(suits) if g.chance(0.6) else None
    if other is None:
        extent = g.rng.choice(EXTENTS + CHANNELS)
        shapes = [(*s[first:-2], *((s[-1], extent) if is_left else (extent, s[-2]))) for s in x.shapes]
        other = g.operand(shapes, dtype)
    return [x, other] if is_left else [other, x]


def multiply(g, a, b):
    bound = bounds.product(g.is_fast, -1, -2)
    if g.is_onnx:
        return g.add("MatMul", a, b, bound=bound)
    return g.add("BATCH_MATMUL", a, b, bound=bound, options="BatchMatMul")


def matmul(g):
    return multiply(g, *factors(g, g.pick([FLOAT], MATRIX_RANKS), FLOAT))


def transposing_matmul(g):
    """An operator that transposes its own operands."""
    a, b = factors(g, g.pick([FLOAT], [2] if g.is_onnx else MATRIX_RANKS), FLOAT)
    left, right = g.one_of((0, 1), (1, 0), (1, 1))
    operands = swapped(g, a) if left else a, swapped(g, b) if right else b
    bound = bounds.product(g.is_fast, -1 - left, -2 + right)
    if g.is_onnx:
        return g.add("Gemm", *operands, bound=bound, transA=left, transB=right)
    return g.add("BATCH_MATMUL", *operands, bound=bound, options="BatchMatMul", adjX=left, adjY=right)


def dense(g):
    x = g.pick([FLOAT], MATRIX_RANKS, lambda x: 0 < (x.shape[-1] or 0) <= 256)
    depth, filters = x.shape[-1], g.rng.choice(CHANNELS)
    if g.is_onnx and x.rank > 2:
        return multiply(g, x, g.weights(g.filters((depth, filters), depth)))
    operands = x, g.weights(g.filters((filters, depth), depth)), g.random([filters])
    bound = bounds.product(g.is_fast, -1, -1)
    if g.is_onnx:
        return g.add("Gemm", *operands, bound=bound, transB=1)
    return g.add("FULLY_CONNECTED", *operands, bound=bound, options="FullyConnected", keepNumDims=True)


def attention(g):
    """As one operator, or spelled out."""
    query = g.pick([FLOAT], (3, 4))
    lengths = g.one_of(query.extents(-2), [g.rng.choice(EXTENTS)] * g.calls)
    shapes = [(*s[:-2], n, s[-1]) for s, n in zip(query.shapes, lengths, strict=True)]
    key, value = g.operand(shapes, FLOAT), g.operand(shapes, FLOAT)
    mask_shapes = list(zip(query.extents(-2), lengths, strict=True))
    if g.is_onnx and query.rank == 4 and g.chance(0.5):
        need(all(query.least(axis) for axis in range(4)))
        mask = g.operand(mask_shapes, BOOL) if g.chance(0.3) else None
        is_causal = int(g.chance(0.4))
        return g.add("Attention", query, key, value, mask, bound=bounds.attention, is_causal=is_causal)
    scores = g.arithmetic("Mul", multiply(g, query, swapped(g, key)), np.float32(0.25))
    if g.chance(0.3):
        scores = g.arithmetic("Add", scores, g.operand(mask_shapes, FLOAT))
    return multiply(g, softmax_of(g, scores), value)


RULES = (matmul, matmul, matmul, transposing_matmul, dense, dense, attention)
