"""Reductions, softmax and normalisations."""

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import FLOAT, NUMBERS
from tests.mixed.graph import need

EPSILON = 0.01  # large, so that a row of equal values stays well conditioned
TFLITE_REDUCTIONS = {"Sum": "SUM", "Mean": "MEAN", "Max": "REDUCE_MAX", "Min": "REDUCE_MIN"}


def reduced(g, kind, x, axes, keeps_axes):
    # The oracles disagree with the specs, and with each other, on the mean and the extremes of nothing.
    need(kind == "Sum" or all(x.least(axis) for axis in axes))
    bound = bounds.totalled(tuple(axes), kind == "Mean") if kind in ("Sum", "Mean") else bounds.moved
    if g.is_onnx:
        return g.add(f"Reduce{kind}", x, g.ints(axes), bound=bound, keepdims=int(keeps_axes))
    return g.add(
        TFLITE_REDUCTIONS[kind], x, g.ints(axes), bound=bound, options="Reducer", keepDims=keeps_axes
    )


def reduce(g):
    kind = g.one_of("Sum", "Sum", "Mean", "Max", "Min")
    x = g.pick([FLOAT] if kind == "Mean" else NUMBERS)
    axes = sorted(g.rng.sample(range(x.rank), min(x.rank, g.one_of(1, 1, 2, 3))))
    return reduced(g, kind, x, axes, g.chance(0.6))


def running_sum(g):
    x = g.pick(NUMBERS)
    axis = g.axis(x)
    attributes = {"exclusive": g.one_of(0, 1), "reverse": g.one_of(0, 1)}
    attributes |= {} if g.is_onnx else {"options": "Cumsum"}
    bound = bounds.summed(lambda shape: shape[axis])
    return g.either("CumSum", "CUMSUM", x, g.ints(axis), bound=bound, **attributes)


def softmax_of(g, x, axis=-1):
    if g.is_onnx:
        return g.add("Softmax", x, bound=bounds.softmax, axis=axis)
    return g.add("SOFTMAX", x, bound=bounds.softmax, options="Softmax", beta=1.0)


def softmax(g):
    x = g.pick([FLOAT])
    if g.chance(0.2):
        return g.either("LogSoftmax", "LOG_SOFTMAX", x, bound=bounds.softmax)
    return softmax_of(g, x, g.one_of(-1, g.axis(x)))


def normalisation(g):
    kind = g.one_of("Layer", "Layer", "RMS", "Instance")
    x = g.pick([FLOAT], range(3, 5) if kind == "Instance" else range(2, 5))
    extent = x.shape[1 if kind == "Instance" else -1]
    need(extent)
    axes = tuple(range(2, x.rank)) if kind == "Instance" else -1
    parameters = [np.clip(g.random([extent]), -2, 2) for _ in range(1 if kind == "RMS" else 2)]
    bound = bounds.normalised(axes, EPSILON, is_centred=kind != "RMS")
    return g.either(f"{kind}Normalization", None, x, *parameters, bound=bound, epsilon=EPSILON)


def spelled_normalisation(g):
    """A layer norm in plain operators, as converters write it."""
    x = g.pick([FLOAT], range(2, 5))
    last = [x.rank - 1]
    centred = g.arithmetic("Sub", x, reduced(g, "Mean", x, last, True))
    variance = reduced(g, "Mean", g.arithmetic("Mul", centred, centred), last, True)
    # An epsilon of 1 keeps the root's slope small and the divisor large, as their bounds assume.
    root = g.either("Sqrt", "SQRT", g.arithmetic("Add", variance, np.float32(1)), bound=bounds.smooth(0.5))
    return g.arithmetic("Div", centred, root)


RULES = (*[reduce] * 4, running_sum, softmax, softmax, normalisation, normalisation, spelled_normalisation)
