"""Seeded chains of operators on tensors of any rank, starting from a blocked image."""

import math
import random

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.expression import X, Y, call
from lanewise.graph.node import FLOAT, Graph
from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce
from lanewise.graph.operators.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import Pool
from lanewise.shapes.sizes import specialise
from tests.support.graphs import conv, depthwise, dynamic, square, tensor, weights


def _reshape(rng, x, _):
    shape, axis = list(x.shape), rng.randrange(x.rank)
    factor = rng.choice((1, 2, 3, 4))
    options = [[*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :]]]
    if shape[axis] % factor == 0:
        parts = rng.sample([factor, shape[axis] // factor], 2)
        options.append([*shape[:axis], *parts, *shape[axis + 1 :]])
    return Reshape(tuple(rng.choice(options)))(x)


def _slice(rng, x, _):
    axis, step = rng.randrange(x.rank), rng.choice((1, 1, 2, -1))
    start = rng.randrange(specialise(x.shape[axis]))
    return Slice(
        axis,
        start,
        rng.randint(0, len(range(start, specialise(x.shape[axis]) if step > 0 else -1, step))),
        step,
    )(x)


def _operand(rng, x, earlier):
    """A constant or an earlier tensor that may broadcast against `x`."""
    shape = [rng.choice((1, specialise(extent))) for extent in x.shape[rng.randint(0, x.rank) :]]
    return weights(*shape) if rng.random() < 0.4 else rng.choice(earlier)


def _reduce(rng, x, _):
    return Reduce(
        rng.choice(("sum", "max")), tuple(rng.sample(range(x.rank), rng.randint(1, min(x.rank, 2))))
    )(x)


def _matmul(rng, x, _):
    swapped = Transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2))(x)
    constants = weights(specialise(x.shape[-1]), 5), weights(1, 7, specialise(x.shape[-2]))
    return MatMul()(*rng.choice(((x, swapped), (swapped, x), (x, constants[0]), (constants[1], x))))


def _image(rng, x, _):
    if x.rank != 4:
        raise ModelError("not an image")
    x = Reshape((x.shape[0], specialise(x.shape[1]), *x.shape[2:]))(x)
    return rng.choice(
        (lambda: conv(x, 9), lambda: depthwise(x, square(3)), lambda: Pool("max", square(3))(x))
    )()


def _as_integers(rng, x, _):
    return Map(call("less", X, 0.123) * 7, np.dtype(rng.choice((np.uint8, np.int64, np.bool_))))(x)


MOVES = (
    *[_reshape] * 3,
    *[lambda rng, x, _: Transpose(tuple(rng.sample(range(x.rank), x.rank)))(x)] * 2,
    _slice,
    lambda rng, x, earlier: Concat(rng.randrange(x.rank))(
        x, *rng.choices([x, *earlier[-2:]], k=rng.randint(1, 2))
    ),
    lambda rng, x, _: Pad(
        tuple(rng.choice(((0, 0), (0, 0), (1, 2), (0, 3))) for _ in x.shape), rng.randint(0, 1)
    )(x),
    lambda rng, x, _: Gather(
        axis := rng.randrange(x.rank), tuple(rng.choices(range(specialise(x.shape[axis])), k=3)), 3
    )(x),
    lambda rng, x, _: Broadcast((*[2] * rng.randint(0, 1), *[3 if n == 1 else n for n in x.shape]))(x),
    *[lambda rng, x, earlier: Map(X * Y)(*rng.sample([x, _operand(rng, x, earlier)], 2))] * 2,
)
ARITHMETIC = (_reduce, _reduce, _matmul, _image, _image, _as_integers)


def random_tensor_graph(seed, layers=6):
    rng = random.Random(seed)
    shape = (rng.choice((1, 2)), 3, *rng.choices((1, 2, 6, 9), k=2))
    image = tensor(*(dynamic(*shape) if rng.random() < 0.5 else shape))
    nodes = [image, conv(image, rng.choice((1, 4, 8, 12, 16, 18)))]
    while len(nodes) < layers + 2:
        x = nodes[-1] if rng.random() < 0.85 else rng.choice(nodes)
        try:
            node = rng.choice(MOVES + ARITHMETIC * (x.dtype == FLOAT))(rng, x, nodes)
        except (
            ModelError,
            ValueError,
            IndexError,
            ZeroDivisionError,
        ):  # the operator does not fit this shape
            continue
        if math.prod(node.shape) < 50_000 and 0 < node.rank < 7:
            nodes.append(node)
    return Graph((image,), (nodes[-1], *rng.sample(nodes, rng.choice((0, 1, 2)))))
