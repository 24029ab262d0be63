"""NaN, infinities and values that a type cannot hold, in elementwise operators."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import lanewise
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime
from tests.importers.test_rounding import assert_equal_bits
from tests.support.onnx_models import Net, floats, noise
from tests.support.tflite_models import LiteNet

F = np.float32
AWKWARD = floats(2.9999, 2049, 2051, 65519, 65520, -70000, 3e-8, 2e-8, -1e-5, 0, np.inf, np.nan)
LEFT, RIGHT = floats(0, np.nan, np.nan, 1, -np.inf), floats(np.nan, 0, np.nan, 2, 3)


def through_half(x):
    with np.errstate(over="ignore"):
        return x.astype(np.float16).astype(F)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    "x",
    [AWKWARD, np.int32([2049, -2051, 1 << 30]), np.int64([4097, 1 << 40]), np.float64([1 + 2**-11 + 2**-40])],
    ids=lambda x: str(x.dtype),
)
def test_a_cast_to_half_rounds(x, stored):
    net = Net()
    half = net.Cast(x if stored else net.input(x), to=TensorProto.FLOAT16)
    y = net.Cast(half, to=TensorProto.FLOAT)
    assert_gives(net.model(), net.feeds, {y: through_half(x)}, fallback="warn", atol=0)


HALF_SOURCES = {
    "input": lambda net: net.input(np.float16([1])),
    "weights": lambda net: np.float16([1]),
    "computed": lambda net: net.Neg(net.Cast(net.input(F([1])), to=TensorProto.FLOAT16)),
}


@pytest.mark.parametrize("source", HALF_SOURCES)
def test_a_cast_like_half_rounds_and_one_like_float_does_not(source):
    net = Net()
    x = net.input(AWKWARD)
    rounded = net.Cast(net.CastLike(x, HALF_SOURCES[source](net)), to=TensorProto.FLOAT)
    kept = net.CastLike(x, F(0))
    assert_gives(net.model(rounded, kept), net.feeds, {rounded: through_half(AWKWARD), kept: AWKWARD}, atol=0)


def test_a_cast_like_half_rounds_in_a_branch():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        main (float[12] x, float16[1] like, bool c) => (float[12] y) {
            y = If(c) <then_branch = a () => (float[12] z) { h = CastLike(x, like)  z = Cast<to=1>(h) },
                       else_branch = b () => (float[12] w) { w = Identity(x) }> }""")
    feeds = {"x": AWKWARD, "like": np.float16([0]), "c": np.array(True)}
    assert_gives(model, feeds, {"y": through_half(AWKWARD)}, atol=0)


BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


@pytest.mark.parametrize("stored", [False, True])
def test_a_cast_to_bfloat16_rounds_to_even_and_keeps_nan(stored):
    """Every bfloat16 of either sign, with the bits at and around each tie."""
    lower = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | lower).view(F)
    net = Net()
    y = net.Cast(net.Cast(x if stored else net.input(x), to=TensorProto.BFLOAT16), to=TensorProto.FLOAT)
    with np.errstate(invalid="ignore"):
        expected = x.astype(BFLOAT16).astype(F)
    found = lanewise.load(net.model(), fallback="error").run(net.feeds)[y]
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(x))


@pytest.mark.parametrize("rows", [3, 2000])  # large weights are widened later than small ones
def test_bfloat16_inputs_weights_and_outputs(rows):
    net, x, weights = Net(), noise(2, rows).astype(BFLOAT16), noise(rows, 40).astype(BFLOAT16)
    product = net.MatMul(net.input(x), weights)
    rounded = net.Cast(net.CastLike(net.input(AWKWARD), product), to=TensorProto.FLOAT)
    model = net.model(product, rounded)
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.BFLOAT16
    y, z = lanewise.load(model, fallback="error")(x, AWKWARD)
    assert y.dtype == BFLOAT16
    np.testing.assert_allclose(y.astype(F), x.astype(float) @ weights.astype(float), rtol=2**-8, atol=1e-4)
    np.testing.assert_array_equal(z, AWKWARD.astype(BFLOAT16).astype(F))


def test_a_tflite_cast_to_half_rounds():
    net = LiteNet()
    assert_equal_bits(net, net.add("CAST", net.add("CAST", net.input(AWKWARD), dtype=np.float16)))


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "int64"])
def test_a_tflite_cast_saturates(dtype, stored):
    sizes = floats(0.9, 3.5, 127.5, 260, 4e4, 7e4, 2**31 - 128, 2**31, 2**63, 1e30, np.inf, np.nan)
    net, x = LiteNet(), np.concatenate([sizes, -sizes])
    assert_equal_bits(net, net.add("CAST", x if stored else net.input(x), dtype=dtype))


@pytest.mark.parametrize("kind", ["Max", "Min"])
def test_extremes_pass_nan_from_either_side(kind):
    net = Net()
    a, b = net.input(LEFT), net.input(RIGHT)
    operands = [(a, b), (a, RIGHT), (LEFT, b), (F(1), b), (a, F(1)), (LEFT, RIGHT), (F(1), a, b)]
    assert_matches_onnx_runtime(net, *[net.add(kind, *inputs) for inputs in operands])


@pytest.mark.parametrize(("kind", "function"), [("MAXIMUM", np.maximum), ("MINIMUM", np.minimum)])
def test_tflite_extremes_pass_nan_from_either_side(kind, function):
    """LiteRT's own kernels disagree with each other, so this is TensorFlow's meaning."""
    net = LiteNet()
    y = net.add(kind, net.input(LEFT), net.input(RIGHT))
    assert_gives(net.model(), net.feeds, {f"t{y}": function(LEFT, RIGHT)})
