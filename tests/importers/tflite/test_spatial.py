"""Volumes, resizing and MediaPipe's pools, against LiteRT."""

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import assert_gives, assert_matches_litert
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet, litert_session

SAME, VALID = 0, 1


@pytest.mark.parametrize("padding", [SAME, VALID])
def test_volume_convolutions(padding):
    net, shape = LiteNet(), (2, 6, 7, 9, 3)
    options = {"options": "Conv3D", "padding": padding, "strideD": 2, "strideH": 1, "strideW": 3}
    x, weight = net.input(noise(*shape)), noise(3, 2, 4, 3, 5) / 5
    y = net.add("CONV_3D", x, weight, noise(5), fusedActivationFunction=1, **options)
    dilated = net.add("CONV_3D", x, weight, dilationDFactor=2, dilationHFactor=3, **options)
    back = net.add("CONV_3D_TRANSPOSE", np.int32(shape), weight, y, noise(3), **options)
    assert_matches_litert(net, y, dilated, back)


@pytest.mark.parametrize(("padding", "columns", "rows"), [(SAME, 2, 2), (VALID, 3, 2)])
def test_pooling_with_indices_and_unpooling(padding, columns, rows):
    """Only XNNPACK has these, and it needs every shape. Whole numbers make ties."""
    net, words, shape = LiteNet(), [padding + 1, columns, rows, columns, rows, 0, 0, 0, 0, 0], (2, 6, 12, 19)
    pooled = net.custom(
        "MaxPoolingWithArgmax2D", net.input(noise(*shape).round() - 1), words=words, outputs=2
    )
    spread = net.custom("MaxUnpooling2D", *pooled, words=[VALID + 1, *words[1:]])
    net.graph.tensors[spread].shape = shape
    for tensor in pooled:
        net.graph.tensors[tensor].shape = (2, 6 // rows, 12 // columns, 19)
    model = net.model(spread)
    assert_gives(model, net.feeds, litert_session(model, "AUTO")(net.feeds))


def test_indices_count_the_cells_of_a_padded_window():
    net, x = LiteNet(), np.float32([[-1, -5, -9], [-7, -3, -8], [-6, -4, -2]]).reshape(1, 3, 3, 1)
    net.custom("MaxPoolingWithArgmax2D", net.input(x), words=[SAME + 1, 2, 2, 3, 3, 0], outputs=2)
    peaks, indices = lanewise.load(net.model()).run(net.feeds).values()
    assert (peaks.ravel().tolist(), indices.astype(int).ravel().tolist()) == ([-1, -3, -3, -2], [4, 6, 2, 4])


def test_unpooling_drops_an_index_outside_its_window():
    net = LiteNet()
    indices = np.float32([3.1, 4, -7, 1e30, np.nan]).reshape(1, 1, 1, 5)
    net.custom(
        "MaxUnpooling2D", net.input(np.ones_like(indices)), net.input(indices), words=[1, 2, 2, 2, 2, 0]
    )
    (found,) = lanewise.load(net.model()).run(net.feeds).values()
    assert np.argwhere(found).tolist() == [[0, 1, 1, 0]]


@pytest.mark.parametrize("size", [(4, 2), (4, 4), (5, 2)])
def test_nearest_resizing_with_both_flags_shifts_an_axis_that_keeps_its_size(size):
    net, flags = LiteNet(), {"alignCorners": True, "halfPixelCenters": True}
    x = net.input(noise(1, 4, 2, 3))
    net.add("RESIZE_NEAREST_NEIGHBOR", x, np.int32(size), options="ResizeNearestNeighbor", **flags)
    assert_matches_litert(net)


@pytest.mark.parametrize(
    ("paddings", "crops"),
    [([[0, 0], [4, 0]], [[0, 0], [0, 4]]), ([[0, 6], [0, 0]], [[5, 0], [0, 0]])],
)
def test_a_dilated_convolution_whose_crop_takes_the_whole_image(paddings, crops):
    net, block = LiteNet(), np.int32([2, 2])
    phases = net.add("SPACE_TO_BATCH_ND", net.input(noise(1, 2, 2, 3)), block, np.int32(paddings))
    y = net.add("CONV_2D", phases, noise(4, 3, 3, 3), noise(4), options="Conv2D", strideH=1, strideW=1)
    net.add("BATCH_TO_SPACE_ND", y, block, np.int32(crops))
    assert_matches_litert(net)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_bilinear_resizing_of_plain_integers(dtype):
    net, frame = LiteNet(), np.random.default_rng(0).integers(256, size=(1, 30, 45, 3)).astype(dtype)
    options = {"options": "ResizeBilinear", "halfPixelCenters": True, "dtype": dtype}
    net.add("RESIZE_BILINEAR", net.input(frame), np.int32([8, 32]), **options)
    assert_matches_litert(net)


@pytest.mark.parametrize("flag", ["halfPixelCenters", "alignCorners", None])
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 3), (np.uint8, 100)])
@pytest.mark.parametrize(("before", "after"), [((7, 80), (82, 240)), ((300, 5), (224, 1))])
def test_bilinear_quantised_values_are_sampled_where_litert_samples_them(before, after, dtype, zero, flag):
    net, grid = LiteNet(), (0.1, zero)
    x = net.input(np.random.default_rng(0).integers(0, 256, (1, *before, 2)).astype(dtype), grid)
    options = {"options": "ResizeBilinear", "dtype": dtype, "grid": grid} | ({flag: True} if flag else {})
    net.add("RESIZE_BILINEAR", x, np.int32(after), **options)
    (expected,) = litert_session(net.model(), "BUILTIN_REF")(net.feeds).values()
    np.testing.assert_allclose(lanewise.load(net.model())(*net.feeds.values()), expected.astype(int), atol=1)
