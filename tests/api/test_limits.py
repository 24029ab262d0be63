"""Small files that ask for too much, and large tensors that are within the limits."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper

import lanewise
from lanewise import Limits, ModelError
from tests.support.availability import require, require_module
from tests.support.graphs import fixed_plan
from tests.support.guarded import assert_matches
from tests.support.onnx_models import Net, floats, ints, noise, runtime_session
from tests.support.tflite_models import LiteNet


@pytest.mark.parametrize(
    ("name", "needed"),
    [
        ("nodes", 2),
        ("rank", 4),
        ("filter_size", 5),
        ("stride", 3),
        ("padding", 2),
        ("tensor_bytes", 4 * 8 * 30 * 30),
    ],
)
def test_each_limit_can_be_set(name, needed):
    net = Net()
    net.Relu(net.Conv(net.input(noise(1, 8, 30, 30)), noise(4, 8, 1, 5), strides=[3, 1], pads=[0, 2, 0, 0]))
    lanewise.load(net.model(), limits=Limits(**{name: needed}))
    with pytest.raises(ModelError, match=rf"Limits\.{name} is {needed - 1}$"):
        lanewise.load(net.model(), limits=Limits(**{name: needed - 1}))


def test_memory_is_limited_for_the_file_and_for_each_call(dynamic, x):
    with pytest.raises(ModelError, match="a file of the model has"):
        lanewise.load(dynamic, limits=Limits(memory_bytes=1000))
    model = lanewise.load(dynamic, limits=Limits(memory_bytes=70_000))
    with pytest.raises(ModelError, match=r"a call needs \d+ bytes.*memory_bytes is 70000"):
        model(x)
    assert model(x[..., :8, :8]).shape == (1, 8, 8, 8)


def test_tflite_nodes_are_counted():
    net = LiteNet()
    net.add("TANH", net.add("RELU", net.input(noise(3))))
    with pytest.raises(ModelError, match="has 2 nodes"):
        lanewise.load(net.model(), limits=Limits(nodes=1))


@pytest.mark.parametrize("options", [{"rank": 33}, {"nodes": -1}, {"memory_bytes": 1e9}, {"stride": True}])
def test_a_senseless_limit(options):
    with pytest.raises(lanewise.InputError, match="must be a whole number"):
        Limits(**options)


def _vast(net, *shape):
    return net.Expand(noise(1), ints(*shape))


def _many_constants(net, x):
    for seed in range(100):
        x = net.Concat(x, net.Expand(noise(1, seed=seed), ints(1, 1, 2**24, 4)), axis=2)
    return x


_GREEDY = {
    "filter_size": lambda n, x: n.MaxPool(x, kernel_shape=[2**20, 1], pads=[2**20 - 1, 0, 0, 0]),
    "Limits.stride": lambda n, x: n.Conv(x, noise(1, 1, 1, 1), strides=[2**62, 1]),
    "Limits.padding": lambda n, x: n.Conv(x, noise(1, 1, 1, 1), pads=[2**20, 0, 0, 0]),
    "Limits.nodes": lambda n, x: n.ConvTranspose(x, noise(1, 1, 2, 2), strides=[1000, 1000]),
    "too large; Limits.tensor_bytes": lambda n, x: n.Tile(x, ints(1, 1, 2**20, 2**20)),
    "tensor_bytes": _many_constants,
    "memory_bytes": lambda n, x: n.Sum(
        *[n.Softmax(n.Expand(x, ints(2**26, 1, 4, 4)), axis=i) for i in range(4)]
    ),
    "channel multiplier": lambda n, x: n.Conv(n.Concat(x, x, axis=1), _vast(n, 2**22, 1, 1, 1), group=2),
    r"\(11000, 11000\) is too": lambda n, x: n.Add(x, n.ReduceMax(n.MatMul(*[_vast(n, 11000, 11000)] * 2))),
    r"\(1, 1, 2, 2\) is too": lambda n, x: n.Reshape(
        n.MaxPool(noise(1, 1, 2, 2), kernel_shape=[30000] * 2, pads=[29999] * 4, strides=[30000] * 2),
        ints(-1),
    ),
    "OneHot.* cannot list": lambda n, x: n.OneHot(ints(1), np.int64(2**30), floats(0, 1)),
}


@pytest.mark.parametrize("message", _GREEDY)
def test_greed_is_refused_before_any_large_allocation(message):
    require_module("onnx.reference")
    net = Net()
    _GREEDY[message](net, net.input(noise(1, 1, 4, 4)))
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=message):
            lanewise.load(net.model(), limits=Limits(memory_bytes=8 << 30))
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_functions_that_double_at_each_level_or_call_themselves():
    def function(level, callee):
        nodes = [helper.make_node(f"f{callee}", [a], [b], domain="local") for a, b in ("xy", "yz")]
        return helper.make_function("local", f"f{level}", "x", "z", nodes, [helper.make_opsetid("local", 1)])

    net = Net()
    net.add("f0", net.input(noise(1)), domain="local")
    for functions, message in [
        ([function(level, level + 1) for level in range(40)], f"{2**40} nodes"),
        ([function(0, 0)], "RecursionError"),
    ]:
        model = net.model()
        model.functions.extend(functions)
        with pytest.raises(ModelError, match=message):
            lanewise.load(model)


def test_an_endless_loop_does_not_run_at_load():
    text = """<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) {
        n = Constant <value_int = 1000000000000> ()
        v = Constant <value_floats = [1.0]> ()
        w = Loop (n, , v) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] e) {
            d = Identity (c)
            e = Neg (a)
        }>
        y = Add (x, w)
    }"""
    model = lanewise.load(onnx.parser.parse_model(text), fallback="error", limits=lanewise.Limits(nodes=100))
    with pytest.raises(ModelError, match="more than 100 trips"):
        model(noise(1))


def test_moving_very_many_channels_takes_little_code():
    net = Net()
    x = net.MaxPool(net.input(noise(1, 20_001, 2, 3)), kernel_shape=[1, 2])
    x = net.Pad(net.Concat(x, x, axis=1), ints(0, 1, 0, 0, 0, 2, 0, 0))
    net.MaxPool(net.Slice(x, ints(1), ints(50_000), ints(1), ints(3)), kernel_shape=[2, 1])
    model = lanewise.load(net.model())
    assert_matches(model.run(net.feeds).values(), runtime_session(net.model())(net.feeds).values())
    assert not any("select" in step.label for step in fixed_plan(model).steps)


@pytest.mark.slow
def test_offsets_beyond_four_gigabytes():
    """The input is untouched zero pages but for its corners, and the tensor in the arena is as large."""
    require(require_module("psutil").virtual_memory().available > 7 << 30, "needs 7 GB of memory")
    shape, net = (1, 16, 8400, 8192), Net()
    wide = net.Relu(net.Conv(net.input(noise(1), shape), noise(16, 1, 3, 3), group=16, pads=[1] * 4))
    corner = net.Slice(wide, ints(-8, -8), ints(9999, 9999), ints(2, 3))
    outputs = corner, net.ReduceMax(wide, axes=[2, 3])
    x = np.zeros(shape, np.float32)
    x[..., -8:, -8:] = noise(1, 16, 8, 8)
    found = lanewise.load(net.model(*outputs), 2)(x)
    net.inputs[0].CopyFrom(helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, (1, 16, 16, 16)))
    expected = runtime_session(net.model(*outputs))({"x0": x[..., -16:, -16:].copy()})
    assert_matches(found, expected.values())


def test_long_lives_and_long_chains_of_constants():
    """Planning takes short cuts with both, to stay linear."""
    net, kept = Net(), []
    x, offset = net.input(noise(1, 8, 4, 4)), net.Neg(noise(8, 4, 4))
    for _ in range(160):
        offset = net.Mul(offset, np.float32(-0.99))
        kept.append(x := net.Add(net.Transpose(net.Softmax(x, axis=1), perm=[0, 1, 3, 2]), offset))
    net.Sum(*reversed(kept))
    found = lanewise.load(net.model()).run(net.feeds)
    assert_matches(found.values(), runtime_session(net.model())(net.feeds).values())
