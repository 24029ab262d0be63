"""The phases of a transposed convolution differ in width, and so in their panels, yet share one cut."""

import pytest

from tests.support.graphs import traced
from tests.support.guarded import EVERY_TARGET, check_on_threads, on_host
from tests.support.onnx_models import Net, filters, ints, noise, runtime_session
from tests.support.tflite_models import LiteNet, litert_session


def from_onnx(size):
    net = Net()
    x = net.input(noise(1, 256, size, size))
    net.ConvTranspose(x, filters(256, 128, 3, 3), noise(128), strides=[2, 2], pads=[1] * 4)
    return net, runtime_session


def from_tflite(size):
    net, shape = LiteNet(), ints(1, 2 * size - 1, 2 * size - 1, 128).astype("int32")
    inputs = shape, filters(128, 3, 3, 256), net.input(noise(1, size, size, 256)), noise(128)
    net.add("TRANSPOSE_CONV", *inputs, options="TransposeConv", strideH=2, strideW=2)
    return net, litert_session


@pytest.mark.parametrize("name", EVERY_TARGET)
@pytest.mark.parametrize("size", [7, 33])
@pytest.mark.parametrize("build", [from_onnx, from_tflite])
def test_an_output_whose_width_is_no_multiple_of_the_stride(build, size, name):
    net, peer = build(size)
    model, (x,) = net.model(), net.feeds.values()
    (graph,) = traced(model, x.shape)
    check_on_threads(graph, on_host(name), [x], peer(model)(net.feeds).values())
