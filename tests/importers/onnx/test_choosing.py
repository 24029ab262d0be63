"""TopK, NonZero and NonMaxSuppression against ONNX Runtime. Values come from a few, so ties abound."""

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime
from tests.support.onnx_models import Net, floats, ints, noise


def few(*shape, dtype=np.float32, levels=5):
    return np.random.default_rng(shape).integers(0, levels, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_top_k_along_each_axis(dtype):
    net = Net()
    x = net.input(few(3, 700, 5, dtype=dtype) + dtype(0 if dtype == np.float32 else np.iinfo(dtype).max - 4))
    options = [(3, 0, 1), (300, 1, 1), (700, -2, 0), (1, -1, 1), (0, 2, 0)]
    results = [net.TopK(x, ints(k), axis=axis, largest=largest, outputs=2) for k, axis, largest in options]
    assert_matches_onnx_runtime(net, *np.ravel(results).tolist())


def test_top_k_of_uint64():
    net = Net()
    results = net.TopK(net.input(np.uint64([0, 2**64 - 1, 5, 2**63, 0])), ints(5), outputs=2)
    expected = np.uint64([2**64 - 1, 2**63, 5, 0, 0]), ints(1, 3, 2, 0, 4)
    assert_gives(net.model(), net.feeds, dict(zip(results, expected, strict=True)))


def test_top_k_of_opset_9_and_of_a_k_that_is_fed():
    old, new = Net(opset=9), Net()
    old.TopK(old.input(few(2, 40)), k=7, outputs=2)
    new.TopK(new.input(few(2, 40)), new.input(ints(7)), outputs=2)
    assert_matches_onnx_runtime(old)
    assert_matches_onnx_runtime(new)


@pytest.mark.parametrize(
    "x",
    [few(100) > 9, few(3, 1, 50, 7), few(4, 9, dtype=np.int64) << 40, few(0, 3), floats(np.nan, -0.0, 1)],
    ids=["none", "rank 4", "high bits", "empty", "nan"],
)
def test_non_zero(x):
    net = Net()
    net.NonZero(net.input(x))
    assert_matches_onnx_runtime(net)


def test_non_zero_of_a_constant_or_a_shape_is_folded():
    net = Net()
    ones = net.Expand(floats(1), net.Shape(net.input(noise(5), ["n"])))
    results = net.NonZero(ones), net.NonZero(few(3, 4))
    assert_matches_onnx_runtime(net, *results)
    assert len(lanewise.load(net.model(*results))._loaded().program.body.parts) == 1


@pytest.mark.parametrize(
    ("options", "centred"),
    [
        ((), 0),
        ((ints(-1),), 0),
        ((ints(4),), 0),
        ((ints(2**63 - 1), floats(0.5)), 0),
        ((ints(30), floats(0.25), floats(2)), 1),
        ((ints(30), floats(1), floats(3)), 0),
        ((ints(30), floats(0.5), floats(4)), 0),
    ],
)
def test_suppression(options, centred):
    net = Net()
    boxes, scores = net.input(few(2, 200, 4, levels=9) - 1), net.input(few(2, 3, 200))
    fed = [net.input(option) if centred else option for option in options]
    net.NonMaxSuppression(boxes, scores, *fed, center_point_box=centred)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize("k", [-1, 6, 2**40])
def test_a_bad_k_is_an_error_that_names_the_node(k):
    net = Net()
    net.TopK(net.input(noise(5)), net.input(ints(k)), outputs=2)
    with pytest.raises(lanewise.ModelError, match=f"TopK 'n0': cannot choose {k} of 5"):
        lanewise.load(net.model()).run(net.feeds)


@pytest.mark.parametrize("threshold", [-0.1, 1.5, np.nan])
@pytest.mark.parametrize("is_fed", [False, True])
def test_a_bad_threshold_is_an_error_that_names_the_node(threshold, is_fed):
    net = Net()
    overlap = net.input(floats(threshold)) if is_fed else floats(threshold)
    net.NonMaxSuppression(net.input(noise(1, 9, 4)), net.input(noise(1, 2, 9)), ints(3), overlap)
    with pytest.raises(lanewise.LanewiseError, match=r"NonMaxSuppression 'n0': the threshold .* 0 to 1"):
        lanewise.load(net.model()).run(net.feeds)
