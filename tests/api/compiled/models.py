"""Small models for the tests of compiled files, and what those tests often do with them."""

from onnx import numpy_helper

import lanewise
from tests.support.onnx_models import filters, noise, parsed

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


def compiled(model, folder, name="net.lanewise", threads=1, **options):
    return lanewise.compile(model, folder / name, threads=threads, **options)


def bits(outputs):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in outputs.items()}
