"""Tensors that depend on no input's values. Later rules use them as they would any other."""

import numpy as np

from tests.mixed.builder import FLOAT, TYPES
from tests.mixed.graph import need


def stored(g):
    like = g.pick()
    shape = [n or 1 for n in like.shape]
    return g.weights(g.random(shape, like.dtype), like.grid)


def filled(g):
    like = g.pick()
    shape = g.shape_of(like) if g.chance(0.5) else g.ints([n or 1 for n in like.shape])
    value = np.array(g.one_of(0, 1, 2), g.one_of(like.dtype, FLOAT, g.rng.choice(TYPES)))
    if g.is_onnx:
        return g.add("ConstantOfShape", shape, dtype=value.dtype, value=value.reshape(1))
    return g.add("FILL", shape, value, dtype=value.dtype)


def counting(g):
    """0, 1, 2, ... up to an extent."""
    x = g.pick()
    axis = g.axis(x)
    need(max(x.extents(axis)) < 100)
    limit = g.either("Gather", "GATHER", g.shape_of(x), g.ints(axis))
    return g.either("Range", "RANGE", g.ints(0), limit, g.ints(1))


def shape(g):
    return g.shape_of(g.pick())


RULES = (stored, stored, stored, filled, filled, counting, shape)
