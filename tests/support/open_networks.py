"""Small networks whose one input has open dimensions. Between them they use a size in every way."""

import numpy as np

from tests.support.onnx_models import Net, filters, floats, ints, noise

F, U8, I8 = np.float32, np.uint8, np.int8


def _image(net, channels):
    return net.input(noise(1, channels, 8, 8), ["n", channels, "h", "w"])


def _conv(net, x, outputs, inputs, taps=1, **attributes):
    weights = filters(outputs, inputs // attributes.get("group", 1), taps, taps)
    return net.Relu(net.Conv(x, weights, noise(outputs), pads=[taps // 2] * 4, **attributes))


def backbone():
    """Chains of stages, Winograd's method, a gate and a classifier."""
    net = Net()
    x = _conv(net, _conv(net, _image(net, 3), 48, 3, 3, strides=[2, 2]), 48, 48, 3)
    y = _conv(net, _conv(net, _conv(net, x, 96, 48), 96, 96, 3, group=96), 48, 96)
    gated = net.Mul(net.Add(x, y), net.Sigmoid(_conv(net, net.GlobalAveragePool(y), 48, 48)))
    return net.model(gated, net.Gemm(net.Flatten(net.GlobalMaxPool(gated)), filters(48, 48)))


def pyramid():
    """Tables for resizing and for averages, and a join."""
    net = Net()
    x = _conv(net, _image(net, 5), 20, 5)
    small = net.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    joined = net.Concat(x, net.Resize(small, None, None, net.Shape(x), mode="linear"), axis=1)
    up = net.ConvTranspose(joined, filters(40, 2, 3, 3), strides=[2, 2], pads=[0, 0, 1, 1])
    return net.model(up, net.Resize(small, None, floats(1, 1, 2, 3)))


def detector():
    """A grid that follows from the shape, and levels that are flattened and joined."""
    net = Net()
    x = _conv(net, _image(net, 4), 6, 4, 3)
    levels = [x, net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)]
    width = net.Gather(net.Shape(x), np.array(3))
    grid = net.Cast(net.Range(np.array(0), width, np.array(1)), to=1)
    levels[0] = net.Add(x, grid)
    rows = net.Concat(*[net.Reshape(level, ints(0, 6, -1)) for level in levels], axis=2)
    cropped = net.Slice(x, ints(1, -5), ints(7, 99), ints(2, 3), ints(2, 1))
    return net.model(net.Softmax(net.Transpose(rows, perm=[0, 2, 1]), axis=2), cropped)


def tokens():
    net = Net(23)
    x = net.input(noise(1, 8, 32), ["n", "tokens", 32])
    normal = net.MatMul(net.LayerNormalization(x, noise(32)), filters(32, 32))
    y = net.Add(x, net.Attention(normal, normal, x, q_num_heads=2, kv_num_heads=2))
    return net.model(y, net.ReduceSum(y, ints(1)))


def quantised():
    """Its scales are powers of two, so that float arithmetic on it is exact too."""
    net, random = Net(), np.random.default_rng(0)

    def rounded(x, zero):
        return net.DequantizeLinear(net.QuantizeLinear(x, F(1 / 32), U8(zero)), F(1 / 32), U8(zero))

    def conv(x, zero, *shape, **attributes):
        weights = net.DequantizeLinear(random.integers(-60, 60, shape).astype(I8), F(1 / 512), I8(0))
        return rounded(net.Conv(x, weights, pads=[shape[2] // 2] * 4, **attributes), zero)

    x = conv(conv(rounded(_image(net, 3), 128), 100, 32, 3, 3, 3, strides=[2, 2]), 120, 32, 32, 3, 3)
    y = conv(conv(conv(x, 131, 40, 32, 1, 1), 90, 40, 1, 3, 3, group=40), 128, 32, 40, 1, 1)
    net.MaxPool(rounded(net.Add(x, y), 110), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return net.model()
