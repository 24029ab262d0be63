"""Sampling at run-time coordinates, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import lanewise
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime
from tests.support.onnx_models import Net, ints, noise


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding):
    net = Net(20)
    x, grid = net.input(noise(2, 11, 5, 7)), net.input(noise(2, 6, 9, 2) * 1.5)
    options = {"mode": mode, "padding_mode": padding}
    outputs = [net.GridSample(x, grid, align_corners=corners, **options) for corners in (0, 1)]
    if mode != "cubic":
        outputs.append(net.GridSample(net.input(noise(2, 3, 4, 5, 6)), noise(2, 3, 2, 4, 3), **options))
    assert_matches_onnx_runtime(net, *outputs, atol=3e-5)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_any_coordinate_is_safe(padding):
    wild = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31), 0])
    net = Net(20)
    grid = net.input(np.stack(np.meshgrid(wild, wild), -1)[None])
    net.GridSample(net.input(np.ones((1, 3, 4, 5), np.float32)), grid, padding_mode=padding)
    with lanewise.load(net.model(), fallback="error") as model:
        (result,) = model.run(net.feeds).values()
    assert (result[..., 0, :] == 0).all() and (result[..., 0] == 0).all() and (result[..., -1, -1] == 1).all()
    if padding != "reflection":
        assert (result[..., 1:-1, 1:] == (padding == "border")).all()


def regions_net(opset, count=40):
    """Small and large regions, some of them empty, inverted or outside the image."""
    net, corners = Net(opset), noise(count, 2) * 14 + 12
    sizes = np.float32(abs(noise(count, 2)) ** 3 * 12 - 1) * (np.arange(count) > 0)[:, None]
    x = net.input(noise(3, 9, 17, 22), ["n", 9, "h", "w"])
    regions = net.input(np.hstack([corners, corners + sizes]), ["r", 4])
    return net, (x, regions, net.input(ints(*np.arange(count) % 3), ["r"]))


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 3), ("max", 2)])
def test_roi_align(opset, mode, ratio):
    net, inputs = regions_net(opset)
    net.RoiAlign(*inputs, mode=mode, sampling_ratio=ratio, output_height=3, output_width=4, spatial_scale=0.6)
    assert_matches_onnx_runtime(net)


def test_roi_align_of_no_regions():
    net, inputs = regions_net(16, count=0)
    net.RoiAlign(*inputs, sampling_ratio=2, output_height=3, output_width=4)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize(("groups", "offset_groups", "masked"), [(1, 1, True), (2, 3, True), (6, 2, False)])
def test_deformable_convolution(groups, offset_groups, masked):
    net = Net(19)
    x, offsets = net.input(noise(2, 6, 5, 6)), net.input(noise(2, 12 * offset_groups, 3, 4) * 2)
    mask = net.input(noise(2, 6 * offset_groups, 3, 4)) if masked else None
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 0]}
    weight = noise(6, 6 // groups, 2, 3)
    net.DeformConv(x, weight, offsets, noise(6), mask, group=groups, offset_group=offset_groups, **window)
    model = net.model()
    (expected,) = ReferenceEvaluator(model).run(None, net.feeds)
    assert_gives(model, net.feeds, {model.graph.output[0].name: expected})
