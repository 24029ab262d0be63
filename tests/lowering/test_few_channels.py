"""Layers that cannot fill a vector with channels, at real sizes, against ONNX Runtime and LiteRT."""

import numpy as np
import pytest

import lanewise
from benchmarks.few_channels import LAYERS
from lanewise.compiler.pipeline import plan_graph
from lanewise.shapes.sizes import unfixed
from tests.importers.agreement import assert_matches_litert
from tests.support.graphs import graph_of, only_subgraph, tensor
from tests.support.guarded import on_host
from tests.support.onnx_models import Net, ints, noise, runtime_session
from tests.support.tflite_models import LiteNet


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LAYERS)
def test_layer_matches_onnx_runtime(name, dynamic):
    model, feeds = LAYERS[name].model(dynamic), LAYERS[name].feeds()
    expected = runtime_session(model)(feeds)["y"]
    with lanewise.load(model, threads=2) as compiled:
        found = compiled.run(feeds)["y"]
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert np.abs(found - expected).max() <= 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("name", LAYERS)
def test_a_new_size_needs_no_new_kernel(name):
    layer = LAYERS[name]
    shapes = [tuple(n if n <= 100 else size or n for n in layer.shape) for size in (0, 5, 37, 224, 1001)]
    trace = only_subgraph(layer.model(dynamic=True))
    kernels = []
    for shape in shapes:
        marked = [unfixed(n) if full > 100 else n for n, full in zip(shape, layer.shape, strict=True)]
        graph = graph_of(lambda x: tuple(trace([x])), tensor(*marked, dtype=layer.dtype))
        kernels.append(set(plan_graph(graph, on_host("avx2"), 2).kernels))
    assert [later - kernels[0] for later in kernels[1:]] == [set()] * 4


@pytest.mark.parametrize("size", [(224, 224), (1080, 1920)])
def test_a_photo_is_resized_and_mirrored_as_by_litert(size):
    net, size = LiteNet(), np.array(size, np.int32)
    pixels = net.input(np.random.default_rng(0).integers(0, 256, (1, 540, 960, 3), np.uint8))
    nearest = net.add(
        "RESIZE_NEAREST_NEIGHBOR",
        pixels,
        size,
        options="ResizeNearestNeighbor",
        halfPixelCenters=True,
        dtype=np.uint8,
    )
    scaled = net.add("MUL", net.add("CAST", pixels), np.array([0.01, 0.02, 0.03], np.float32), options="Mul")
    linear = net.add("RESIZE_BILINEAR", scaled, size, options="ResizeBilinear", halfPixelCenters=True)
    widths = np.array([[0, 0], [4, 3], [2, 5], [0, 0]], np.int32)
    assert_matches_litert(net, nearest, net.add("MIRROR_PAD", linear, widths, options="MirrorPad", mode=1))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_borders_of_any_width_are_numpys(mode):
    net = Net(opset=19)
    x = net.input(noise(2, 3, 4, 5), [2, 3, "height", "width"])
    widths = ((0, 1), (2, 0), (3, 9), (4, 2))
    net.Pad(x, ints(*np.transpose(widths).ravel()), mode=mode)
    with lanewise.load(net.model()) as model:
        for size in ((1, 1), (2, 4), (3, 5), (9, 2), (10, 17)):
            image = noise(2, 3, *size)
            np.testing.assert_array_equal(model(image), np.pad(image, widths, mode))
