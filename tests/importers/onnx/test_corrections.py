"""The fallback gives ONNX Runtime's answer, or none, where `onnx.reference` alone would be wrong."""

import numpy as np
import pytest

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
    net.MaxPool(net.input(noise(2, 2, *[6, 5, 4][:rank])), kernel_shape=[3] * rank, outputs=2, **options)
    assert_matches_onnx_runtime(net, fallback="warn")


def test_mended_operators():
    net = Net(13)
    boxes = net.RoiAlign(net.input(noise(1, 2, 5, 5)), floats(0, 1, 3, 4)[None], ints(0), output_height=2)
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
    net.GRU(
        net.input(noise(4, 2, 3)), noise(1, 6, 3), noise(1, 6, 2), None, lengths, hidden_size=2, **options
    )
    with pytest.raises(lanewise.UnsupportedError, match=cause):
        lanewise.load(net.model()).run(net.feeds)
