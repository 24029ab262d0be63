"""TFLite's top-k, non-zero and suppressions against LiteRT."""

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import assert_gives, assert_matches_litert
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet, detection_net, litert_session

RNG = np.random.default_rng(0)
ENCODINGS, ANCHORS = noise(1, 300, 6), RNG.uniform(0.2, 0.6, (300, 4)).astype(np.float32)
TIED = (RNG.integers(0, 9, (1, 300, 4)) / 8).astype(np.float32)
DISTINCT = RNG.random((1, 300, 4), np.float32)


def retyped(net, tensor, name):
    net.graph.tensors[tensor].type = getattr(net.schema.TensorType, name)


@pytest.mark.parametrize(("dtype", "grid"), [(np.float32, None), (np.int64, None), (np.uint8, (0.1, 3))])
def test_top_k(dtype, grid):
    net = LiteNet()
    x = net.input(np.random.default_rng(0).integers(0, 9, (2, 3, 90)).astype(dtype), grid)
    _, positions = net.add("TOPK_V2", x, np.array(20, np.int32), outputs=2, dtype=dtype, grid=grid)
    retyped(net, positions, "INT32")
    net.graph.tensors[positions].quantization = None
    assert_matches_litert(net)


def test_where():
    net = LiteNet()
    net.add("WHERE", net.input(noise(3, 4, 5) > 0), dtype=np.int64)
    assert_matches_litert(net)
    assert lanewise.load(net.model())(np.zeros((3, 4, 5), bool)).shape == (0, 3)


@pytest.mark.parametrize(("version", "most", "overlap"), [(4, 20, 0.5), (5, 400, 0.25), (5, 9, 0), (4, 0, 1)])
def test_suppression(version, most, overlap):
    net, boxes = LiteNet(), np.random.default_rng(0).integers(0, 6, (300, 4)).astype(np.float32)
    boxes[:, 2:] += boxes[:, :2] + 1  # LiteRT would select an empty box over and over
    numbers = [np.array(most, np.int32), *[np.array(x, np.float32) for x in (overlap, 0.3, 0)[: version - 2]]]
    inputs = net.input(boxes), net.input(DISTINCT[0, :, 0].copy())
    results = net.add(f"NON_MAX_SUPPRESSION_V{version}", *inputs, *numbers, outputs=version - 2)
    for integers in (results[0], results[-1]):
        retyped(net, integers, "INT32")
    assert_matches_litert(net)


@pytest.mark.parametrize(
    ("scores", "options"),
    [
        (TIED, {"num_classes": 3}),
        (TIED, {"num_classes": 4, "max_detections": 400, "nms_score_threshold": 1.0}),
        (TIED, {"num_classes": 3, "nms_score_threshold": 2.0}),
        (DISTINCT, {"num_classes": 3, "max_classes_per_detection": 2}),
        (TIED, {"num_classes": 3, "use_regular_nms": True, "max_detections": 50}),
        (TIED, {"num_classes": 4, "use_regular_nms": True, "detections_per_class": 2}),
        (TIED, {"num_classes": 3, "use_regular_nms": True, "nms_score_threshold": 2.0}),
    ],
)
def test_detection(scores, options):
    net = detection_net(ENCODINGS, scores, ANCHORS, **options)
    expected = litert_session(net.model())(net.feeds)
    *lists, count = expected.values()
    for listed in lists:  # LiteRT leaves the rest as it finds it
        listed[0, int(count[0]) * options.get("max_classes_per_detection", 1) :] = 0
    assert_gives(net.model(), net.feeds, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'num_classes' is missing"),
        ({"num_classes": 2}, "do not fit 300 boxes and 2 classes"),
        ({"num_classes": 3, "max_detections": -1}, "'max_detections' is -1"),
        ({"num_classes": 3, "max_detections": 2**40}, "too large"),
        ({"num_classes": 3, "max_classes_per_detection": 0}, "'max_classes_per_detection' is 0"),
        ({"num_classes": 3, "nms_iou_threshold": 1.5}, "from 0 to 1, but is 1.5"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(lanewise.ModelError, match=f"TFLite_Detection_PostProcess.*{message}"):
        lanewise.load(detection_net(ENCODINGS, TIED, ANCHORS, **options).model())
