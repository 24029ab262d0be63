"""What a plan does without: copies, and new kernels or newly packed weights for new sizes."""

import pytest

from lanewise.compiler.pipeline import plan_by_images, plan_graph
from lanewise.graph.operators.movement import Concat, Slice, Transpose
from lanewise.targets import TARGETS
from tests.support.graphs import conv, graph_of, tensor, traced
from tests.support.guarded import on_host
from tests.support.onnx_models import Net, filters, floats, noise


def labels(graph, threads=1):
    return [
        label.split()[0]
        for step in plan_graph(graph, on_host("avx2"), threads).steps
        for label in step.label.split(" + ")
    ]


def channels_last(x):
    return Transpose((0, 2, 3, 1))(x)


def test_aligned_joins_splits_and_heads_copy_nothing():
    def build(x):
        joined = Concat(1)(conv(x, 16), conv(x, 8))
        return channels_last(Concat(1)(conv(Slice(1, 8, 16)(joined), 5), conv(Slice(3, 0, 9)(joined), 3)))

    assert labels(graph_of(build, tensor(1, 3, 9, 9))) == ["conv"] * 4


SIZES = {
    "yunet_n_dyn": [(1, 3, 320, 320), (1, 3, 32, 32), (3, 3, 160, 640), (1, 3, 1024, 64)],
    "ppocr_det": [(1, 3, 640, 640), (1, 3, 32, 32), (2, 3, 96, 352), (1, 3, 736, 1472)],
    "ppocr_rec": [(1, 3, 48, 320), (6, 3, 48, 321), (2, 3, 48, 1999), (3, 3, 48, 512)],
    "ppocr_cls": [(1, 3, 48, 192), (6, 3, 48, 192), (2, 3, 48, 33)],
}


@pytest.mark.parametrize("name", SIZES)
def test_a_new_size_needs_no_new_kernel(shared, name):
    graphs = traced(shared / f"models/onnx/{name}.onnx", *SIZES[name])
    first, *others = (set(plan_by_images(graph, on_host("avx2"), 2).kernels) for graph in graphs)
    assert [kernels - first for kernels in others] == [set()] * len(others)


def unet(upsample):
    net, skips, depth = Net(), [], 3
    x = net.input(noise(1, 3, 8, 8), ["n", 3, "height", "width"])

    def layer(x, depth, channels):  # a bias that the file leaves out must not be a new one each time
        return net.Relu(net.Conv(x, filters(channels, depth, 3, 3), pads=[1] * 4))

    for channels in (32, 64, 128):
        skips.append(layer(x, depth, channels))
        x, depth = net.MaxPool(skips[-1], kernel_shape=[2, 2], strides=[2, 2]), channels
    for channels in (128, 64, 32):
        x = layer(net.Concat(upsample(net, x, depth), skips.pop(), axis=1), depth + channels, channels)
        depth = channels
    return net.model()


UPSAMPLERS = {
    "resize": lambda net, x, depth: net.Resize(x, None, floats(1, 1, 2, 2), mode="linear"),
    "transposed 2x2": lambda net, x, depth: net.ConvTranspose(x, filters(depth, depth, 2, 2), strides=[2, 2]),
    "transposed 3x3": lambda net, x, depth: net.ConvTranspose(
        x, filters(depth, depth, 3, 3), strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]
    ),
}


def assert_weights_are_shared(graphs):
    """Tables of coordinates, which take a few words for each row or column, do follow the size."""
    for target in TARGETS.values():
        first, *others = (plan_by_images(graph, target, 2).constants for graph in graphs)
        packed = {buffer.key for buffer in first}
        for graph, constants in zip(graphs[1:], others, strict=True):
            largest_new = max([buffer.size for buffer in constants if buffer.key not in packed], default=0)
            assert largest_new <= 16 * max(graph.inputs[0].shape), (target.name, graph.inputs)


@pytest.mark.parametrize("upsampler", UPSAMPLERS)
def test_a_new_size_of_a_unet_packs_no_weights(upsampler):
    shapes = (1, 3, 128, 128), (1, 3, 8, 8), (2, 3, 96, 208), (3, 3, 56, 8)
    assert_weights_are_shared(traced(unet(UPSAMPLERS[upsampler]), *shapes))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppocr_det", "ppocr_rec"])
def test_nor_does_one_of_a_real_model(shared, name):
    assert_weights_are_shared(traced(shared / f"models/onnx/{name}.onnx", *SIZES[name][:3]))
