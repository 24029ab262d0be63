"""Seeded small networks: odd channel counts, shared weights, second readers, intermediates as outputs."""

import math
import random

from lanewise.errors import ModelError
from lanewise.graph import activations
from lanewise.graph.compositions import average_pool, mean
from lanewise.graph.expression import X, Y, Z
from lanewise.graph.node import Graph
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.movement import Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.rowwise import Softmax
from lanewise.graph.operators.spatial import Pool
from lanewise.graph.window import Window, WindowAxis
from lanewise.shapes.sizes import specialise
from tests.support.graphs import conv, conv_transpose, depthwise, dynamic, resampled, square, tensor, weights

CHANNELS = (1, 3, 6, 8, 12, 16, 19, 32, 50)


def _window(rng):
    if rng.random() < 0.7:
        return square(rng.choice((3, 3, 5)), rng.choice((1, 1, 2)))
    return Window(
        *[
            WindowAxis(*[rng.randint(1, 3) for _ in range(3)], rng.randint(0, 2), rng.randint(0, 2))
            for _ in "yx"
        ]
    )


def _alike(rng, x, earlier, axis=None):
    def outline(node):
        return [extent for i, extent in enumerate(node.shape) if i != axis]

    return rng.choice([node for node in earlier if outline(node) == outline(x)])


def _slice(rng, x, _):
    axis, step = rng.randint(1, 3), rng.choice((1, 1, 2, -1))
    start = rng.choice((0, x.shape[axis] // 2, rng.randrange(specialise(x.shape[axis]))))
    most = len(range(start, specialise(x.shape[axis]) if step > 0 else -1, step))
    return Slice(axis, int(start), rng.choice((most, rng.randint(1, most))), step)(x)


def _shuffle(rng, x, _):
    batch, channels, height, width = x.shape
    halves = Reshape((batch, 2, channels // 2, height * width))(x)
    return Reshape(x.shape)(Transpose((0, 2, 1, 3))(halves))


def _depth_to_space(rng, x, _):
    batch, channels, height, width = x.shape
    tiles = Transpose((0, 3, 4, 1, 5, 2))(Reshape((batch, 2, 2, channels // 4, height, width))(x))
    return Reshape((batch, channels // 4, height * 2, width * 2))(tiles)


def _token_mixer(rng, x, _):
    batch, channels, height, width = x.shape
    tokens = Transpose((0, 2, 1))(Reshape((batch, channels, height * width))(x))
    mixed = Map(X + Y)(MatMul()(tokens, weights(channels, channels, scale=0.3)), weights(channels))
    return Reshape(x.shape)(Transpose((0, 2, 1))(Softmax((2,))(mixed) if rng.random() < 0.5 else mixed))


def _resize(rng, x, _):
    size, linear = (x.shape[2] * 2, x.shape[3] + 3), rng.random() < 0.5
    return resampled(x, size, linear)


def _join(rng, x, earlier):
    axis = rng.choice((0, 1, 1, 1, 2, 3))
    return Concat(axis)(*rng.sample([x, _alike(rng, x, earlier, axis)], 2))


def _pad(rng, x, _):
    axes = rng.choice(((1,), (2, 3), (2, 3), (1, 3)))
    widths = [(rng.randint(0, 2), rng.randint(0, 4)) if axis in axes else (0, 0) for axis in range(4)]
    return Pad(tuple(widths), rng.choice((0.0, 0.0, 1.0)))(x)


def _per_channel(x):
    return weights(x.shape[1], 1, 1)


LAYERS = (
    *[lambda rng, x, _: conv(x, rng.choice(CHANNELS))] * 4,
    *[lambda rng, x, _: depthwise(x, _window(rng))] * 3,
    *[lambda rng, x, earlier: Map(rng.choice((X + Y, Y + X, X * Y)))(x, _alike(rng, x, earlier))] * 2,
    *[lambda rng, x, _: Map(rng.choice((activations.relu, activations.silu, activations.hard_swish))(X))(x)]
    * 2,
    lambda rng, x, _: conv(x, rng.choice(CHANNELS), _window(rng), rng.choice((1, 1, 2))),
    lambda rng, x, _: conv_transpose(x, x.shape[1], _window(rng), rng.choice((1, x.shape[1]))),
    lambda rng, x, _: Map(rng.choice((X * Y + Z, Z - X * Y, (X - Y) / 4 * Z)))(
        x, _per_channel(x), weights(1)
    ),
    lambda rng, x, _: Map(activations.leaky_relu(X, Y))(x, _per_channel(x)),
    lambda rng, x, _: Map(X * activations.sigmoid(Y))(x, conv(mean(x, (2, 3)), x.shape[1])),
    lambda rng, x, _: Map(X - Y)(x, mean(x, rng.choice(((1,), (3,), (1, 2, 3))))),
    lambda rng, x, _: Pool("max", square(rng.choice((2, 3, 5)), rng.choice((1, 2))))(x),
    lambda rng, x, _: average_pool(x, square(3, rng.choice((1, 2))), rng.random() < 0.5, rng.random() < 0.5),
    lambda rng, x, _: Transpose(rng.choice(((0, 1, 3, 2), (0, 2, 3, 1), (0, 3, 1, 2))))(x),
    lambda rng, x, _: Gather(
        axis := rng.randint(1, 3), tuple(rng.choices(range(specialise(x.shape[axis])), k=5)), 5
    )(x),
    _depth_to_space,
    _join,
    _join,
    _pad,
    _resize,
    _shuffle,
    _slice,
    _token_mixer,
)


def random_graph(seed, layers=7):
    rng = random.Random(seed)
    shape = (rng.choice((1, 1, 2)), rng.choice(CHANNELS), *rng.choices((1, 4, 9, 14, 37), k=2))
    nodes = [tensor(*(dynamic(*shape) if rng.random() < 0.5 else shape))]
    while len(nodes) <= layers:
        x = nodes[-1] if rng.random() < 0.85 else rng.choice(nodes)
        if type(x.shape[1]) is not int:  # weights fix the channels of a real network
            x = Reshape((x.shape[0], specialise(x.shape[1]), *x.shape[2:]))(x)
        try:
            node = rng.choice(LAYERS)(rng, x, nodes)
        except ModelError:  # the layer does not fit this shape
            continue
        if 0 < math.prod(node.shape) < 200_000:
            nodes.append(node)
    return Graph((nodes[0],), (nodes[-1], *rng.sample(nodes, rng.choice((0, 0, 1, 2)))))
