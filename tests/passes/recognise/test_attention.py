"""Attention as exporters spell it, and look-alikes that must stay as they are."""

import numpy as np
import pytest

from lanewise.compiler.pipeline import plan_graph
from tests.importers.agreement import assert_matches_litert, assert_matches_onnx_runtime
from tests.support.guarded import on_host
from tests.support.meaning import computing_operators, traced_graph
from tests.support.onnx_models import Net, ints, noise
from tests.support.tflite_models import LiteNet

F = np.float32
QUERIES, KEYS, VALUES = noise(2, 3, 21, 10), noise(2, 3, 13, 10), noise(2, 3, 13, 6)
VISIBLE = noise(2, 1, 21, 13) > -0.5
VISIBLE[0, 0, 4] = False  # a query that sees no key


def swapped(net, x):
    return net.Transpose(x, perm=[0, 1, 3, 2])


def scores(net, q, k):
    return net.MatMul(q, swapped(net, k))


def attended(net, scores, v, axis=-1):
    return net.MatMul(net.Softmax(scores, axis=axis), v)


def masked(net, q, k):
    return net.Where(net.input(VISIBLE), scores(net, q, k), F(-np.inf))


def zero_for_nan(net, q, k, v):
    weights = net.Softmax(masked(net, q, k))
    return net.MatMul(net.Where(net.IsNaN(weights), F(0), weights), v)


def values_first(net, q, k, v):
    weights = net.Softmax(net.MatMul(swapped(net, net.Mul(swapped(net, q), F(0.3))), swapped(net, k)))
    return net.MatMul(swapped(net, v), swapped(net, weights))


def regrouped(net, q, k, v):
    q, k, v = (
        net.Reshape(x, ints(6, *array.shape[2:])) for x, array in ((q, QUERIES), (k, KEYS), (v, VALUES))
    )
    by_head = net.Reshape(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1])), ints(2, 3, 21, 13))
    biased = net.Add(net.Add(by_head, noise(3, 21, 13)), net.input(noise(1, 1, 1, 13)))
    return attended(net, net.Reshape(biased, ints(6, 21, 13)), v)


def spelled_softmax(net, q, k, v):
    x = scores(net, q, k)
    powers = net.Exp(net.Sub(x, net.ReduceMax(x, axes=[-1])))
    return net.MatMul(net.Div(powers, net.ReduceSum(powers, ints(-1))), v)


SPELLINGS = {
    "no scale": lambda net, q, k, v: attended(net, scores(net, q, k), v),
    "scaled scores": lambda net, q, k, v: attended(net, net.Div(scores(net, q, k), F(3.1)), v),
    "scaled on both sides": lambda net, q, k, v: attended(
        net, scores(net, net.Mul(q, F(0.6)), net.Mul(F(0.7), k)), v
    ),
    "large scores": lambda net, q, k, v: attended(net, net.Add(scores(net, q, k), F(100)), v),
    "a scale for each head": lambda net, q, k, v: attended(
        net, net.Mul(scores(net, q, k), noise(3, 1, 1)), v
    ),
    "constant bias": lambda net, q, k, v: attended(net, net.Add(noise(3, 21, 13), scores(net, q, k)), v),
    "padding mask": lambda net, q, k, v: attended(
        net, net.Add(scores(net, q, k), net.input((noise(2, 1, 1, 13) > 0) * F(-1e4))), v
    ),
    "boolean mask": lambda net, q, k, v: attended(net, masked(net, q, k), v),
    "capped": lambda net, q, k, v: attended(net, net.Mul(net.Tanh(scores(net, q, k)), F(5)), v),
    "zero for NaN": zero_for_nan,
    "values first": values_first,
    "regrouped": regrouped,
    "spelled softmax": spelled_softmax,
}


def with_inputs(opset=17, arrays=(QUERIES, KEYS, VALUES)):
    net = Net(opset)
    return net, *map(net.input, arrays)


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling(name):
    net, *inputs = with_inputs()
    SPELLINGS[name](net, *inputs)
    assert_matches_onnx_runtime(net)
    assert computing_operators(net.model(), net.feeds) == "Attention"


def test_a_softmax_over_the_queries_is_not_attention():
    net, q, k, v = with_inputs()
    attended(net, net.Mul(scores(net, q, k), F(0.3)), v, axis=2)
    assert_matches_onnx_runtime(net)
    assert computing_operators(net.model(), net.feeds) == "MatMul Softmax MatMul"


@pytest.mark.parametrize("read", ["scores", "weights"])
def test_what_the_model_reads_is_stored(read):
    net, q, k, v = with_inputs()
    inner = {"scores": scores(net, q, k)}
    inner["weights"] = net.Softmax(inner["scores"])
    outputs = net.MatMul(inner["weights"], v), inner[read]
    assert_matches_onnx_runtime(net, *outputs)
    assert computing_operators(net.model(*outputs), net.feeds) == "MatMul Softmax MatMul"


@pytest.mark.parametrize("spoilt", range(3))
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite(spoilt, value):
    arrays = [QUERIES.copy(), KEYS.copy(), VALUES.copy()]
    arrays[spoilt][1, 2, 3, 4] = value
    net, q, k, v = with_inputs(arrays=arrays)
    attended(net, scores(net, q, k), v)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize(
    ("mask", "attributes"),
    [
        (None, {}),
        (None, {"is_causal": 1, "scale": 0.2}),
        (VISIBLE, {"softcap": 2.0}),
        (np.where(VISIBLE, noise(21, 13), -np.inf), {"is_causal": 1}),
    ],
)
def test_the_onnx_operator(mask, attributes):
    net, *inputs = with_inputs(23, (noise(2, 6, 21, 10), KEYS, VALUES))
    net.Attention(*inputs, *[] if mask is None else [net.input(mask)], **attributes)
    assert_matches_onnx_runtime(net)
    operators = computing_operators(net.model(), net.feeds)
    assert "Attention" in operators and "MatMul" not in operators


def test_tflite():
    net = LiteNet()
    q, k, v = map(net.input, (QUERIES, KEYS, VALUES))
    product = net.add("BATCH_MATMUL", q, k, options="BatchMatMul", adjY=True)
    biased = net.add("ADD", product, noise(21, 13), options="Add")
    net.add("BATCH_MATMUL", net.add("SOFTMAX", biased, options="Softmax", beta=0.3), v, options="BatchMatMul")
    assert_matches_litert(net)
    assert computing_operators(net.model(), net.feeds) == "Attention"


def transformer_block(batch, tokens, heads, features, dynamic):
    net, width = Net(), heads * features

    def linear(x, inputs, outputs):
        return net.Add(net.MatMul(x, noise(inputs, outputs) / F(inputs**0.5)), noise(outputs))

    def normalised(x):
        return net.LayerNormalization(x, noise(width), noise(width, seed=1))

    x = linear(net.input(noise(batch, tokens, 8), ["batch", "tokens", 8] if dynamic else None), 8, width)
    joined = net.Reshape(linear(normalised(x), width, 3 * width), ints(0, 0, 3, heads, features))
    by_head = net.Transpose(joined, perm=[2, 0, 3, 1, 4])
    q, k, v = (net.Gather(by_head, np.int64(i)) for i in range(3))
    mixed = attended(net, scores(net, net.Mul(q, F(features**-0.5)), k), v)
    x = net.Add(x, linear(net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), ints(0, 0, -1)), width, width))
    hidden = net.Relu(linear(normalised(x), width, 2 * width))
    net.Add(x, linear(hidden, 2 * width, width))
    return net


def plan_of(net):
    return plan_graph(traced_graph(net.model(), net.feeds), on_host("avx2"), 1)


@pytest.mark.parametrize("features", [64, 15])
def test_a_block_needs_no_copy_and_no_room_for_its_scores(features):
    net = transformer_block(1, 1500, 3, features, dynamic=False)
    assert_matches_onnx_runtime(net, atol=1e-4)
    plan = plan_of(net)
    kinds = [label.split()[0] for step in plan.steps for label in step.label.split(" + ")]
    assert kinds == ["conv", "layer", "conv", "attention", "conv", "layer", "conv", "conv"]
    assert plan.workspace_bytes < 1500 * 1500 * 4


@pytest.mark.parametrize("features", [16, 15])
def test_new_lengths_need_no_new_code(features):
    kernels = set(plan_of(transformer_block(2, 50, 2, features, dynamic=True)).kernels)
    for batch, tokens in ((1, 2), (3, 16), (1, 333)):
        net = transformer_block(batch, tokens, 2, features, dynamic=True)
        assert_matches_onnx_runtime(net, atol=1e-4)
        assert set(plan_of(net).kernels) <= kernels
