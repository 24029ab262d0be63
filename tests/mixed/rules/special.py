"""Values at the ends of float32: tiny guards, NaN, infinity and marks for no data. And random ones."""

import math

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import BOOL, FLOAT, INT32
from tests.mixed.graph import Sample, need
from tests.mixed.rules.images import Convolution, pick_image

MARKS = np.float32([np.nan, np.inf, -1e9])


def guarded_log(g):
    """LiteRT flushes denormals everywhere."""
    need(g.is_onnx)
    x = g.pick([FLOAT], where=lambda x: x.is_exact)
    guarded = g.arithmetic("Add", g.add("Relu", x), np.float32(1e-38))

    def bound(result, x):
        return bounds.exact(result, x) + bounds.smooth(0)(result, x)

    return g.add("Log", guarded, bound=bound)


def no_data(g):
    """Some pixels get a mark before a convolution, and the outputs whose windows cover one are blanked."""
    x, channels = pick_image(g), g.format.CHANNEL_AXIS
    layer, zero = Convolution.draw(g, x, ("dense", "dense", "dense", "transposed")), np.float32(0)
    pixels = [tuple(1 if axis == channels else n for axis, n in enumerate(shape)) for shape in x.shapes]
    is_marked = _compared(g, ("Equal", "EQUAL"), g.input(pixels, INT32), np.int32(9))
    marked = _where(g, is_marked, g.rng.choice(MARKS), x, is_judged=False)

    shape = layer.weight_shape(g)
    filter_axes = tuple(axis for axis in range(4) if axis != layer.filter_axis(g))
    clean_bound = bounds.product(g.is_fast, channels, filter_axes, math.prod(layer.taps))

    def bound(result, marked, *rest):
        return clean_bound(
            result, Sample(np.where(abs(marked.array) < 1e8, marked.array, 0), marked.error), *rest
        )

    weights, bias = g.stored(g.filters(shape, layer.depth)), g.random([layer.filters])
    spoilt = layer.add(g, marked, weights, bias, bound, is_judged=False)
    ones = _where(g, is_marked, np.float32(1), g.arithmetic("Mul", x, zero))
    counts = layer.add(g, ones, np.ones(shape, FLOAT), np.zeros_like(bias))
    return _where(g, _compared(g, ("Greater", "GREATER"), counts, zero), zero, spoilt)


def drawn(g):
    """Engines draw different numbers, so a draw is compared only with a bound that it must keep."""
    x = g.pick([FLOAT], where=lambda x: all(array.size for array in x.arrays))
    is_normal = g.chance(0.5)
    if g.is_onnx:
        draws = g.add("RandomNormalLike" if is_normal else "RandomUniformLike", x, is_judged=False)
    else:
        kind = "RANDOM_STANDARD_NORMAL" if is_normal else "RANDOM_UNIFORM"
        draws = g.add(kind, g.shape_of(x), dtype=FLOAT, is_judged=False, options="Random")
    limit = np.float32(9 if is_normal else 1)
    is_within = g.either("Less", "LESS", draws, limit, bound=lambda *_: 0, dtype=BOOL)
    return _where(g, is_within, x, g.either("Neg", "NEG", x))


def _compared(g, kinds, a, b):
    return g.either(*kinds, a, b, bound=bounds.compared, dtype=BOOL)


def _where(g, condition, yes, no, **keywords):
    # If every operand has one element, LiteRT does not set the shape of the result.
    need(g.is_onnx or all(array.size != 1 for array in no.arrays))
    return g.either("Where", "SELECT_V2", condition, yes, no, dtype=FLOAT, **keywords)


RULES = (guarded_log, no_data, no_data, drawn)
