"""Recurrent layers against ONNX Runtime."""

import numpy as np
import pytest

import lanewise
from lanewise.compiler import templates
from tests.importers.agreement import assert_gives, assert_matches_onnx_runtime, assert_same
from tests.support.onnx_models import Net, noise, runtime_session

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(kind, steps=5, batch=4, units=11, lengths=None, bare=False, shape=None, **attributes):
    net, gates, directions = Net(), _GATES[kind], 1 + (attributes.get("direction") == "bidirectional")
    inputs = [net.input(noise(steps, batch, 6), shape), noise(directions, gates * units, 6) / 2]
    inputs.append(noise(directions, gates * units, units, seed=1) / np.float32(units**0.5))
    if not bare:
        inputs += [noise(directions, 2 * gates * units), lengths and net.input(np.int32(lengths))]
        inputs.append(net.input(noise(directions, batch, units)))
    if kind == "LSTM" and not bare:
        inputs += [net.input(noise(directions, batch, units, seed=2)), noise(directions, 3 * units)]
    net.add(kind, *inputs, outputs=2 + (kind == "LSTM"), hidden_size=units, **attributes)
    return net


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("RNN", {"direction": "reverse", "clip": 0.7, "lengths": [5, 1, 3, 2]}),
        ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Softsign"], "batch": 1}),
        ("GRU", {"direction": "bidirectional", "lengths": [2, 5, 0, 4], "clip": 1.5}),
        ("GRU", {"linear_before_reset": 1, "units": 16}),
        ("LSTM", {"direction": "bidirectional", "lengths": [2, 5, 0, 4], "clip": 0.9}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"direction": "bidirectional", "units": 256, "steps": 40, "batch": 1, "bare": True}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Tanh", "ScaledTanh"],
                "activation_alpha": [0.3, 1.2],
                "activation_beta": [0.4, 0.6],
            },
        ),
    ],
)
def test_layers(kind, options):
    assert_matches_onnx_runtime(layer(kind, **options))


def test_the_batch_may_come_first():
    usual, net = layer("LSTM", direction="bidirectional"), layer("LSTM", direction="bidirectional", layout=1)
    for value in net.inputs:
        first, second, _ = value.type.tensor_type.shape.dim
        first.dim_value, second.dim_value = second.dim_value, first.dim_value
    feeds = {name: array.swapaxes(0, 1) for name, array in usual.feeds.items()}
    results = runtime_session(usual.model())(usual.feeds)
    assert_gives(net.model(), feeds, {name: np.moveaxis(y, -2, 0) for name, y in results.items()})


def test_new_lengths_need_no_new_plan(monkeypatch):
    model = layer("GRU", bare=True, shape=["steps", "batch", 6], direction="bidirectional").model()
    loaded, expected = lanewise.load(model, fallback="error"), runtime_session(model)
    for steps in (35, 37, 50, 63):
        feeds = {"x0": noise(steps, 2, 6)}
        assert_same(loaded.run(feeds), expected(feeds))
        monkeypatch.setattr(templates.Compiler, "template", None)


@pytest.mark.parametrize("per_column", [False, True])
def test_dynamically_quantised_lstm(per_column):
    net, random = Net(), np.random.default_rng(0)
    w, r = [random.integers(-63, 64, (2, depth, 40), np.int8) for depth in (6, 10)]
    scale = random.uniform(0.005, 0.01, (2, 40) if per_column else 2).astype(np.float32)
    grid = scale, np.zeros(scale.shape, np.int8)
    inputs = net.input(noise(4, 2, 6)), w, r, noise(2, 80), None, None, None, None, *grid, *grid
    options = {"domain": "com.microsoft", "direction": "bidirectional", "hidden_size": 10}
    net.DynamicQuantizeLSTM(*inputs, outputs=3, **options)
    assert_matches_onnx_runtime(net)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activations": ["Cosine"]}, "no activation 'Cosine'"),
        ({"clip": -1.0}, "clip must be positive"),
        ({"lengths": [1, 2]}, r"sequence_lens of shape \(4,\)"),
    ],
)
def test_bad_layers(options, message):
    with pytest.raises(lanewise.ModelError, match=message):
        lanewise.load(layer("RNN", **options).model())


@pytest.mark.parametrize("bad", [-1, 6, 2**31 - 1, -(2**31)])
def test_a_bad_length_is_an_error_that_leaves_the_model_usable(bad):
    net = layer("LSTM", direction="bidirectional", lengths=[2, 5, 0, 4])
    model = lanewise.load(net.model(), fallback="error")
    with pytest.raises(
        lanewise.InputError, match=f"LSTM 'n0': .*length of {bad} does not lie between 0 and 5"
    ):
        model.run(net.feeds | {"x1": np.int32([2, 5, bad, 4])})
    assert_same(model.run(net.feeds), runtime_session(net.model())(net.feeds))
