"""Seeded ONNX networks with the channels of real ones, so that the scheduler cuts by channels too."""

import random
from typing import NamedTuple

from tests.support.onnx_models import Net, filters, floats, noise

CHANNELS = (64, 72, 96, 100, 128, 144, 200, 256, 320, 512)
_MOST_WEIGHTS, _MOST_MULTIPLY_ADDS = 700_000, 150_000_000  # of one layer


class Image(NamedTuple):
    name: str
    channels: int
    height: int
    width: int


def _outputs(rng, x, taps):
    most_weights = min(_MOST_WEIGHTS, _MOST_MULTIPLY_ADDS // (x.height * x.width))
    return rng.choice([n for n in CHANNELS if n * x.channels * taps**2 <= most_weights] or CHANNELS[:1])


def _sliding(x, name, channels, stride):
    return Image(name, channels, (x.height - 1) // stride + 1, (x.width - 1) // stride + 1)


def _convolution(net, rng, x, outputs, taps, groups=1):
    stride, weights = rng.choice((1, 1, 2)), filters(outputs, x.channels // groups, taps, taps)
    y = net.Conv(x.name, weights, noise(outputs), group=groups, strides=[stride] * 2, pads=[taps // 2] * 4)
    return _sliding(x, rng.choice((net.Relu, net.HardSwish, net.Identity))(y), outputs, stride)


def dense(net, rng, x):
    return _convolution(net, rng, x, _outputs(rng, x, 3), 3, rng.choice((1, 1, 1, 4)))


def pointwise(net, rng, x):
    return _convolution(net, rng, x, _outputs(rng, x, 1), 1)


def depthwise(net, rng, x):
    return _convolution(net, rng, x, x.channels, rng.choice((3, 5)), x.channels)


def transposed(net, rng, x):
    taps, stride = rng.choice(((3, 2), (3, 2), (4, 2), (2, 2), (4, 3)))
    groups, crop = rng.choice((1, 1, 1, 2, x.channels)), rng.randint(0, (taps - 1) // 2)
    outputs, extra = x.channels if groups > 2 else _outputs(rng, x, taps), rng.randrange(stride)
    weights = filters(x.channels, outputs // groups, taps, taps)
    attributes = {"strides": [stride] * 2, "pads": [crop] * 4, "output_padding": [extra, 0], "group": groups}
    y = net.ConvTranspose(x.name, weights, noise(outputs), **attributes)
    height, width = ((extent - 1) * stride + taps - 2 * crop for extent in (x.height, x.width))
    return Image(y, outputs, height + extra, width)


def residual(net, rng, x):
    y = net.Conv(x.name, filters(x.channels, x.channels, 1, 1))
    return x._replace(name=net.Relu(net.Add(y, x.name)))


def joined(net, rng, x):
    outputs = rng.choice(CHANNELS[:4])
    y = net.Conv(x.name, filters(outputs, x.channels, 1, 1))
    return x._replace(name=net.Concat(y, x.name, axis=1), channels=x.channels + outputs)


def gated(net, rng, x):
    gate = net.Conv(net.GlobalAveragePool(x.name), filters(x.channels, x.channels, 1, 1))
    return x._replace(name=net.Mul(x.name, net.Sigmoid(gate)))


def pooled(net, rng, x):
    pool, stride = rng.choice((net.MaxPool, net.AveragePool)), rng.choice((1, 2))
    return _sliding(
        x, pool(x.name, kernel_shape=[3, 3], strides=[stride] * 2, pads=[1] * 4), x.channels, stride
    )


def resized(net, rng, x):
    y = net.Resize(x.name, None, floats(1, 1, 2, 1), mode=rng.choice(("nearest", "linear")))
    return x._replace(name=y, height=2 * x.height)


LAYERS = (dense, dense, pointwise, pointwise, depthwise, depthwise, residual, joined, gated, pooled, resized)


def random_network(seed):
    """Four layers, one of them a transposed convolution. One network in four leaves its size open."""
    rng, net = random.Random(seed), Net()
    shape = rng.choice((1, 1, 2)), rng.choice(CHANNELS), *rng.choices((3, 5, 7, 9, 13, 19), k=2)
    declared = ["n", shape[1], "height", "width"] if seed % 4 == 3 else None
    x = Image(net.input(noise(*shape), declared), *shape[1:])
    for layer in rng.sample([transposed, *rng.choices(LAYERS, k=3)], 4):
        x = layer(net, rng, x)
    return net
