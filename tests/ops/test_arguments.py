import math
import pickle
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from lanewise import LanewiseError, ops
from tests.ops import oracles

normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
X, DEPTHWISE, DENSE = normal((2, 6, 6, 4)), normal((4, 1, 3, 3)), normal((6, 4, 3, 3))
HALVES = np.zeros(X.size * 2 - 1, np.float32)

REFUSALS = [
    ("x must be a float32 array, not float64", lambda: ops.pad(X.astype(float), 1)),
    ("x must be a float32 array, not >f4", lambda: ops.pad(X.astype(">f4"), 1)),
    ("x must be a float32 array, not NoneType", lambda: ops.pad(None, 1)),
    ("x must be a float32 array", lambda: ops.pad([[1], [1, 2]], 1)),
    ("x has shape (6, 6, 4), but layout NHWC is (N, H, W, C)", lambda: ops.pad(X[0], 1)),
    ("layout NC8HW8 is (N, C/8, H, W, 8)", lambda: ops.pad(X[None], 1, "NC8HW8")),
    ("x has 4 channels, but layout NHWC8", lambda: ops.pad(X, 1, "NHWC8")),
    ("x has shape (2, 0, 6, 4)", lambda: ops.pad(X[:, :0], 1)),
    ("layout must be one of NCHW", lambda: ops.pad(X, 1, "HWCN")),
    ("source must be one of", lambda: ops.convert_layout(X, ["NHWC"], "NCHW")),
    ("target must be one of", lambda: ops.convert_layout(X, "NHWC", None)),
    ("channels is 5, but x", lambda: ops.pad(X, 1, "NHWC4", channels=5)),
    ("channels is 3, but x", lambda: ops.pad(X, 1, channels=3)),
    ("padding takes whole numbers", lambda: ops.pad(X, -1)),
    ("padding must be an int", lambda: ops.pad(X, {1: 2})),
    ("padding must be an int", lambda: ops.pad(X, (1, 2, 3))),
    ("padding must be an int", lambda: ops.pad(X, "same")),
    ('padding must be "same"', lambda: ops.conv2d(X, DENSE, padding="full")),
    ("too large", lambda: ops.pad(X, 1 << 24)),
    ("kernel takes whole numbers", lambda: ops.max_pool2d(X, 2.0)),
    ("kernel spans 7x7", lambda: ops.max_pool2d(X, 7)),
    ("kernel spans 9x9", lambda: ops.im2col(X, 3, dilation=4)),
    ("padding 2 must be less than kernel 2", lambda: ops.avg_pool2d(X, 2, padding=2)),
    ("ceil_mode must be", lambda: ops.max_pool2d(X, 2, 2, 0, "NCHW")),
    ("stride takes whole numbers", lambda: ops.conv2d(X, DENSE, stride=0)),
    ("dilation must be an int or (h, w)", lambda: ops.conv2d(X, DENSE, dilation=[1, 1, 1])),
    ("weight must be a float32", lambda: ops.conv2d(X, DENSE.astype(float))),
    ("weight has shape (4, 3, 3)", lambda: ops.Conv2d(DENSE[0])),
    ("weight has shape (6, 4, 3, 3)", lambda: ops.depthwise_conv2d(X, DENSE)),
    ("weight of shape (6, 4, 3, 3) takes 4 channels", lambda: ops.conv2d(X, DENSE, layout="NCHW")),
    ("takes a divisor of 3 channels", lambda: ops.depthwise_conv2d(X, DEPTHWISE[:3])),
    ("weight spans 7x7", lambda: ops.conv2d(X, DENSE, dilation=3)),
    ("bias has shape (4,)", lambda: ops.conv2d(X, DENSE, normal(4))),
    ("groups is 4", lambda: ops.conv2d(X, DENSE, groups=4)),
    ("activation must be one of None, relu", lambda: ops.conv2d(X, DENSE, activation="rleu")),
    ("output_padding", lambda: ops.depthwise_conv_transpose2d(X, DEPTHWISE, stride=2, output_padding=2)),
    ("padding leaves", lambda: ops.depthwise_conv_transpose2d(X, DEPTHWISE, padding=4)),
    ("block 4 does not divide", lambda: ops.space_to_batch(X, 4)),
    ("block 2 needs a multiple of 4 images", lambda: ops.batch_to_space(X, 2)),
    ("crops 3 leave nothing", lambda: ops.batch_to_space(X, 1, 3)),
    ("start takes whole numbers from 0 to 16", lambda: ops.im2col(X, 3, start=17)),
    ("count takes whole numbers from 0 to 6", lambda: ops.im2col(X, 3, start=10, count=7)),
    ("order must be one of HWK", lambda: ops.pack_depthwise_weights(DEPTHWISE, "KHW")),
    ("block takes whole numbers", lambda: ops.pack_depthwise_weights(DEPTHWISE, "indirect")),
    ("threads must be", lambda: ops.pad(X, 0, threads=0)),
    ("out must be a NumPy array", lambda: ops.pad(X, 0, out=X.tolist())),
    ("out must be a float32", lambda: ops.pad(X, 0, out=X.astype(np.int32))),
    ("out has shape", lambda: ops.pad(X, 1, out=X.copy())),
    ("out is read-only", lambda: ops.pad(X, 0, out=np.broadcast_to(X.copy(), X.shape))),
    ("out overlaps", lambda: ops.pad(X, 0, out=X)),
    ("out overlaps", lambda: ops.pad(X[::-1], 0, out=X)),
    ("out overlaps", lambda: ops.pad(shifted(0), 0, out=shifted(X.size - 1))),
    ("out overlaps", lambda: ops.pad(shifted(X.size - 1), 0, out=shifted(0))),
]


def shifted(start):
    return HALVES[start : start + X.size].reshape(X.shape)


@pytest.mark.parametrize(("message", "call"), REFUSALS)
def test_a_refusal_names_the_argument(message, call):
    with pytest.raises(LanewiseError, match=re.escape(message)):
        call()


def test_spellings_of_padding_agree():
    expected = np.pad(X, [(0, 0), (1, 3), (2, 4), (0, 0)])
    for padding in [(1, 2, 3, 4), [1, 2, 3, 4], ((1, 3), (2, 4)), np.array([[1, 3], [2, 4]])]:
        np.testing.assert_array_equal(ops.pad(X, padding), expected)
    np.testing.assert_array_equal(ops.pad(X, (1, 2)), expected[:, :-2, :-2])
    for padding, equal in [("same", [1, 1]), ("SAME", np.int64(1)), ("valid", 0)]:
        np.testing.assert_array_equal(*[ops.conv2d(X, DENSE, padding=p) for p in (padding, equal)])


@pytest.mark.parametrize(("stride", "crops", "extra"), [(1, 1, 0), (2, (0, 0, 1, 1), 0), (4, 0, 1)])
def test_same_padding_multiplies_a_transposed_size_by_the_stride(stride, crops, extra):
    call = partial(ops.depthwise_conv_transpose2d, X, DEPTHWISE, None, stride)
    assert call("same").shape == (2, 6 * stride, 6 * stride, 4)
    np.testing.assert_array_equal(call("same"), call(crops, output_padding=extra))


def test_arrays_may_lie_anyhow():
    unaligned = np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)
    unaligned[...] = X
    pair, read_only = np.stack([X, X], -1), np.broadcast_to(X, X.shape)
    for x in (np.asfortranarray(X), unaligned, read_only, pair[..., 0], pickle.loads(pickle.dumps(X))):
        for out in (None, pair[..., 1]):
            pair[..., 1] = 0
            result = ops.convert_layout(x, "NHWC", "NWHC", out=out)
            np.testing.assert_array_equal(result, X.swapaxes(1, 2))
            assert out is None or result is out


FORMULAS = {
    "leaky_relu": lambda x: max(x, x / 100),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "tanh": math.tanh,
    "silu": lambda x: x / (1 + math.exp(-x)),
    "hard_sigmoid": lambda x: min(max(x + 3, 0), 6) / 6,
    "hard_swish": lambda x: x * min(max(x + 3, 0), 6) / 6,
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_activations(name):
    found = ops.depthwise_conv2d(X, np.full((4, 1, 1, 1), 4, np.float32), activation=name)
    np.testing.assert_allclose(found, np.vectorize(FORMULAS[name], [float])(4 * X), atol=1e-5)


def test_defaults():
    assert ops.conv2d(X[:0], DENSE).shape == (0, 4, 4, 6)
    np.testing.assert_array_equal(ops.max_pool2d(X, 2), X.reshape(2, 3, 2, 3, 2, 4).max((2, 4)))
    np.testing.assert_array_equal(ops.convert_layout(X, "NHWC4", "NCHW44"), X[:, None])
    image, weight = normal((1, 5, 4, 4)), normal((10, 1, 1, 1))
    doubled = ops.depthwise_conv2d(oracles.packed(image, "NC8HW8"), weight, layout="NC8HW8")
    np.testing.assert_array_equal(doubled, oracles.packed(image.repeat(2, 1) * weight[:, 0], "NC8HW8"))


def test_the_examples_in_the_docs_run():
    page = (Path(__file__).parents[2] / "docs/ops.md").read_text(encoding="utf-8")
    examples, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    assert examples and all(name in page for name in ops.__all__)
    for example in examples:
        exec(example, names)
