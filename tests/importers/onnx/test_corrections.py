"""The fallback gives ONNX Runtime's answer, or none, where `onnx.reference` alone would be wrong."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import lanewise
from tests.importers.agreement import assert_matches_onnx_runtime
from tests.support.onnx_models import Net, floats, ints, noise


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"pads": [0, 2], "storage_order": 1},
        {"pads": [1, 1], "strides": [2], "ceil_mode": 1},
        {"auto_pad": "SAME_LOWER", "strides": [2]},
        {"dilations": [2], "pads": [2, 1]},
    ],
)
def test_max_pool_with_indices(rank, options):
    net = Net()
    options = {k: np.repeat(v, rank).tolist() if isinstance(v, list) else v for k, v in options.items()}
    net.MaxPool(
        net.input(noise(2, 2, *[6, 5, 4][:rank]).astype(float)), kernel_shape=[3] * rank, outputs=2, **options
    )
    assert_matches_onnx_runtime(net, fallback="warn")


def test_mended_operators():
    net = Net(13)
    boxes = net.RoiAlign(
        net.input(noise(1, 2, 5, 5).astype(float)), np.float64([[0, 1, 3, 4]]), ints(0), output_height=2
    )
    normal = net.BatchNormalization(net.input(noise(3, 2).astype(float)), *[np.ones(2)] * 4, momentum=0.9)
    hot = net.OneHot(net.input(ints(0, 2)), ints(3), floats(0, 1))
    assert_matches_onnx_runtime(net, boxes, normal, hot, fallback="warn")
    net = Net(18)
    net.OptionalGetElement(net.Optional(net.input(noise(2, 3))))
    assert_matches_onnx_runtime(net, fallback="warn")


@pytest.mark.filterwarnings("ignore:these operators")
@pytest.mark.parametrize(
    ("lengths", "options", "cause"),
    [
        (None, {"clip": 0.5}, "clip"),
        (None, {"activations": ["HardSigmoid", "Tanh"]}, "activations"),
        (np.array([4, 2], np.int32), {}, "sequence_lens"),
    ],
)
def test_what_a_recurrence_would_ignore_is_refused(lengths, options, cause):
    net = Net()
    x, *weights = [noise(*shape).astype(float) for shape in ((4, 2, 3), (1, 6, 3), (1, 6, 2))]
    net.GRU(net.input(x), *weights, None, lengths, hidden_size=2, **options)
    with pytest.raises(lanewise.UnsupportedError, match=cause):
        lanewise.load(net.model()).run(net.feeds)


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_a_gru_runs_backwards(direction):
    net, ways = Net(), 1 + (direction == "bidirectional")
    weights = noise(ways, 6, 3), noise(ways, 6, 2), noise(ways, 12)
    net.GRU(net.input(noise(4, 2, 3)), *weights, hidden_size=2, direction=direction, outputs=2)
    assert_matches_onnx_runtime(net, fallback="warn")


@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_one_hot_with_negative_and_outlying_indices(axis):
    net = Net()
    net.OneHot(net.input(ints([0, -1, 3], [4, -5, 2])), np.int64(4), floats(-2, 5), axis=axis)
    assert_matches_onnx_runtime(net, fallback="warn")


@pytest.mark.parametrize(
    "options",
    [
        {"pads": [1, 0, 2, 0, 1, 1], "strides": [2, 1, 2]},
        {"dilations": [1, 2, 1], "group": 2},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2, 2]},
        {"auto_pad": "VALID"},
    ],
)
def test_a_convolution_of_volumes(options):
    net, weight = Net(), noise(6, 4 // options.get("group", 1), 3, 2, 3)
    net.Conv(net.input(noise(2, 4, 5, 6, 7)), weight, noise(6), **options)
    assert_matches_onnx_runtime(net, fallback="warn")


@pytest.mark.parametrize("axis", [ints(1), np.int32([-2]), np.int64(0)])
def test_a_running_sum_takes_an_axis_of_one_element(axis):
    net = Net()
    net.CumSum(net.input(noise(3, 4)), axis, exclusive=1, reverse=1)
    assert_matches_onnx_runtime(net, fallback="warn")


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize(("trips", "condition"), [(3, None), (9, None), (None, True), (3, True), (3, False)])
def test_a_loop_stacks_its_scan_outputs(shape, trips, condition):
    """The body adds an outer tensor to the carried one, and asks to stop after its fifth trip."""
    net, value = Net(), helper.make_tensor_value_info
    x = net.input(np.asarray(noise(*shape)))
    nodes = [
        helper.make_node("Less", ["trip", net.constant(np.int64(4))], ["again"]),
        helper.make_node("Add", ["total", x], ["next"]),
        helper.make_node("Neg", ["total"], ["scanned"]),
    ]
    total, following, scanned = [value(n, TensorProto.FLOAT, shape) for n in ("total", "next", "scanned")]
    inputs = [value("trip", TensorProto.INT64, ()), value("go", TensorProto.BOOL, ()), total]
    body = helper.make_graph(
        nodes, "body", inputs, [value("again", TensorProto.BOOL, ()), following, scanned]
    )
    net.Loop(trips, condition, x, body=body, outputs=2)
    assert_matches_onnx_runtime(net, fallback="warn")


@pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=["native", "fallback"])
@pytest.mark.parametrize(("start", "end"), [(-1, 2**63 - 1), (2, 2**31 - 1), (-9, -9), (3, 99)])
def test_a_slice_that_steps_back(dtype, start, end):
    net = Net()
    net.Slice(net.input(noise(2, 5).astype(dtype)), ints(start), ints(end), ints(-1), ints(-1))
    assert_matches_onnx_runtime(net, fallback="warn")


def test_an_old_slice_falls_back_with_its_attributes():
    net = Net(9)
    net.Slice(net.input(noise(4, 5).astype(float)), starts=[1], ends=[-1])
    assert_matches_onnx_runtime(net, fallback="warn")
