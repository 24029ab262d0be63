"""What is constant, what is native, what falls back, and where a model is cut."""

import random
import warnings

import numpy as np
import pytest
from onnx import TensorProto, helper, parser

import lanewise
from lanewise import InputError, UnsupportedError
from lanewise.importers import read_model
from lanewise.program.parts import Fallback
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime, assert_same
from tests.support.onnx_models import Net, ints, noise, runtime_session
from tests.support.tflite_models import LiteNet


def outline(net, *outputs):
    parts = read_model(net.model(*outputs), "warn").definition.program.body.parts
    return [part.operator if isinstance(part, Fallback) else set(part.by_value) for part in parts]


def test_other_operators_fold_on_constants_and_shapes():
    net = Net()
    x = net.input(noise(2, 3), ["n", 3])
    extents = net.Cast(net.CumSum(net.Shape(x), np.int64(0)), to=TensorProto.FLOAT)
    net.Mul(net.Add(x, net.Det(noise(3, 2, 2))), net.ReduceMax(extents))
    assert outline(net) == [set()]
    assert_matches_onnx_runtime(net)


def test_parallel_fallbacks_share_one_cut_and_shapes_cross_it():
    net = Net()
    x = net.Relu(net.input(noise(6, 6)))
    extents = net.Shape(x)
    net.Reshape(net.Transpose(net.Add(net.Det(x), net.EyeLike(x))), extents)
    assert outline(net) == [set(), "Det", "EyeLike", {extents}]
    assert_matches_onnx_runtime(net, fallback="warn")


def test_indices_computed_from_data_are_not_compiled_for():
    net = Net()
    x = net.input(noise(4, 5))
    best = net.ArgMax(x, axis=1, keepdims=0)
    net.Gather(x, best, axis=1)
    assert outline(net) == [set()]
    model, oracle = lanewise.load(net.model(), fallback="error"), runtime_session(net.model())
    for seed in range(3):
        feeds = {x: noise(4, 5, seed=seed)}
        assert_same(model.run(feeds), oracle(feeds))


def test_an_index_that_arrives_at_run_time_is_checked():
    net = Net()
    net.Gather(net.input(noise(4, 5)), net.input(ints(1, 4)))
    with pytest.raises(InputError, match="Gather 'n0': index 4 is out of range for an axis of 4"):
        lanewise.load(net.model()).run(net.feeds)


@pytest.mark.parametrize("array", [np.uint64([2**63 + 1, 3]), np.float64([1 + 1e-12, 2])], ids=str)
def test_arithmetic_that_float32_would_spoil_falls_back(array):
    net = Net()
    x = net.input(array)
    (name,) = net.model(net.Add(x, x)).graph.output
    assert outline(net) == [f"Add on {array.dtype}"]
    with pytest.warns(match=f"Add on {array.dtype}"):
        assert lanewise.load(net.model()).run(net.feeds)[name.name].tolist() == (array + array).tolist()


def test_one_warning_or_one_error_names_every_operator():
    net = Net()
    x = net.Det(net.input(noise(1, 1, *[2] * 6)))
    net.EyeLike(net.Det(net.Det(net.MaxPool(x, kernel_shape=[2] * 4))))
    with warnings.catch_warnings(record=True, action="always") as caught:
        lanewise.load(net.model())
    (warning,) = caught
    assert "Det, EyeLike, MaxPool with four or more spatial axes" in str(warning.message)
    with pytest.raises(UnsupportedError, match=r"Det \(first at Det 'n0'\); MaxPool with four .*; EyeLike"):
        lanewise.load(net.model(), fallback="error")


def test_unknown_operators_are_listed_together_unless_unused():
    net = Net()
    x = net.input(noise(3))
    net.Unused(x, domain="acme")
    net.Second(net.Det(net.Relu(net.First(x, domain="acme"))))
    with pytest.raises(UnsupportedError, match=r"operators: acme.First \([^;]*; Second \([^;]*$"):
        lanewise.load(net.model())
    lite = LiteNet()
    lite.add("MATRIX_DIAG", lite.add("UNIQUE", lite.input(noise(3))))
    with pytest.raises(UnsupportedError, match=r"UNIQUE .*; MATRIX_DIAG"):
        lanewise.load(lite.model())


def test_random_operators_in_the_fallback_are_not_frozen():
    net = Net()
    net.Add(net.input(noise(8)), net.Cast(net.RandomUniform(shape=[8], dtype=TensorProto.DOUBLE), to=1))
    with pytest.warns(match="RandomUniform"):
        model = lanewise.load(net.model())
    assert not np.array_equal(model(noise(8)), model(noise(8)))


def test_branches_read_outer_tensors_and_local_functions_are_inlined():
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17, "local" : 1]>
        g (float[3] x, bool flag) => (float[3] y) {
            a = local.Twice (x)
            y = If (flag) <
                then_branch = t () => (float[3] p) { p = Neg (a) },
                else_branch = e () => (float[3] q) { q = Mul (a, x) }>
        }
        <domain: "local", opset_import: ["" : 17]> Twice (v) => (w) { w = Add (v, v) }
    """)
    x = noise(3)
    for flag, expected in [(True, -2 * x), (False, 2 * x * x)]:
        assert_gives(model, {"x": x, "flag": np.array(flag)}, {"y": expected})


def test_inputs_and_constants_can_be_outputs():
    net = Net()
    x = net.input(noise(3))
    assert_matches_onnx_runtime(net, x, net.constant(ints(4, 5)), net.Identity(x), net.Shape(x))


def test_fed_weights_replace_their_default_for_that_call_only():
    net = Net()
    weight = net.constant(noise(4, 3, 1, 1))
    net.Conv(net.input(noise(1, 3, 5, 5)), net.Neg(weight))
    net.inputs.insert(0, helper.make_tensor_value_info(weight, TensorProto.FLOAT, (4, 3, 1, 1)))
    model, oracle = lanewise.load(net.model(), fallback="error"), runtime_session(net.model())
    assert [info.name for info in model.inputs] == ["x0"]
    for fed in ({weight: noise(4, 3, 1, 1, seed=1)}, {}, {weight: noise(4, 3, 1, 1, seed=2)}):
        assert_same(model.run(net.feeds | fed), oracle(net.feeds | fed))


def test_a_long_shuffled_graph_needs_no_recursion():
    net, count = Net(), 3000
    x, weight = net.input(noise(40)), net.constant(np.ones(40, np.float32))
    for _ in range(count):
        x, weight = net.Neg(x), net.Max(weight, weight)
    result = net.Add(x, weight)
    random.Random(0).shuffle(net.nodes)
    assert_gives(net.model(result), net.feeds, {result: noise(40) + 1})
