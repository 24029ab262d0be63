"""Layers that cannot fill a vector with channels, at real sizes, against ONNX Runtime."""

import numpy as np
import pytest

import lanewise
from benchmarks.few_channels import LAYERS
from tests.support.onnx_models import Net, ints, noise, runtime_session


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LAYERS)
def test_layer_matches_onnx_runtime(name, dynamic):
    model, feeds = LAYERS[name].model(dynamic), LAYERS[name].feeds()
    expected = runtime_session(model)(feeds)["y"]
    with lanewise.load(model, threads=2) as compiled:
        found = compiled.run(feeds)["y"]
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert np.abs(found - expected).max() <= 1e-5 * np.abs(expected).max()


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
