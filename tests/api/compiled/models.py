"""Small models for the tests of compiled files, and what those tests often do with them."""

import numpy as np
from onnx import numpy_helper

import lanewise
from tests.importers.tflite.test_variables import accumulate
from tests.support.onnx_models import Net, filters, noise, parsed
from tests.support.tflite_models import LiteNet

LARGE = 70_000  # weights, with which a file is mapped and not read


def with_weights(graph, **weights):
    model = parsed(graph)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def shifting(count=4, seed=0):
    """Adds `noise(count, seed=seed)`."""
    graph = f"(float[{count}] x) => (float[{count}] y) {{ y = Add (x, w) }}"
    return with_weights(graph, w=noise(count, seed=seed))


def convolution(channels, shape="1,{},h,w"):
    shape = shape.format(channels)
    graph = f"(float[{shape}] x) => (float[{shape}] y) {{ [stem] y = Conv <pads = [1, 1, 1, 1]> (x, f) }}"
    return with_weights(graph, f=filters(channels, channels, 3, 3))


def detector(shape=(1, 3, 64, 96)):
    """A YOLOX of three classes, with one convolution for each part of each level."""
    net, levels = Net(), []
    x = net.input(np.zeros((), np.float32), shape)
    for stride in (8, 16, 32):
        box, objectness, classes = (
            net.Conv(x, filters(n, 3, stride, stride, seed=stride + n) * scale, strides=[stride] * 2)
            for n, scale in ((4, 0.5), (1, 3), (3, 3))
        )
        joined = net.Concat(box, net.Sigmoid(objectness), net.Sigmoid(classes), axis=1)
        levels.append(net.Reshape(joined, np.array([1, 8, -1])))
    net.Transpose(net.Concat(*levels, axis=2), perm=[0, 2, 1])
    return net.model()


def summing_frames():
    """Gives the sum of its pictures so far, and is told by how much to scale each."""
    net = LiteNet()
    zeros = np.zeros((1, 4, 6, 3), np.float32)
    x, factor = net.input(zeros), net.input(np.ones(1, np.float32))
    net.initialise(total=zeros)
    return net.model(accumulate(net, net.handle("total"), net.add("MUL", x, factor, options="Mul")))


def compiled(model, folder, name="net.lanewise", threads=1, **options):
    return lanewise.compile(model, folder / name, threads=threads, **options)


def bits(outputs):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in outputs.items()}
