"""The fused LSTM against LiteRT."""

import copy

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import (
    assert_gives,
    assert_matches_litert,
    assert_same,
    assert_streams_match_litert,
)
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet, litert_session
from tests.test_field import case


def lstm(coupled=False, peepholes=False, projection=False, **options):
    net, units = LiteNet(), 10
    x = net.input(noise(3, 3, 5))
    w, r, biases, seen = [
        [None if coupled and not gate else noise(*shape, seed=seed + gate) / 2 for gate in range(4)]
        for seed, shape in ((0, (units, 5)), (4, (units, units)), (8, (units,)), (12, (units,)))
    ]
    states = [net.variable((3, units)) for _ in range(2)]
    inputs = [x, *w, *r, *(seen[:3] if peepholes else [None] * 3), *biases]
    inputs += [noise(units, units) if projection else None, None, *states, *[None] * 4]
    net.add("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, options="UnidirectionalSequenceLSTM", **options)
    return net, states


@pytest.mark.parametrize(
    "options",
    [
        {"fusedActivationFunction": 4, "cellClip": 0.5, "peepholes": True},
        {"fusedActivationFunction": 1, "timeMajor": True, "coupled": True, "peepholes": True},
    ],
)
def test_float_layers(options):
    net, _ = lstm(**options)
    assert_matches_litert(net)
    assert_streams_match_litert(net.model(), net.varied_feeds(8))


def test_layers_that_share_their_states_which_are_outputs_too():
    net, states = lstm(fusedActivationFunction=4)
    first, second = net.graph.operators[-1], copy.copy(net.graph.operators[-1])
    second.outputs = [net.tensor((), np.float32)]
    net.graph.operators.append(second)
    assert_streams_match_litert(net.model(*first.outputs, *second.outputs, *states), net.varied_feeds(8))


def integer_lstm(x):
    net, random, hidden = LiteNet(), np.random.default_rng(0), (2.0**-7, -20)
    given = net.input(x, (0.02, 5))
    weights, recurrent = [
        [
            net.constant(random.integers(-127, 128, (10, depth), np.int8), (0.002 * gate, 0))
            for gate in (1, 2, 3, 4)
        ]
        for depth in (5, 10)
    ]
    biases = [
        net.constant(random.integers(-9999, 9999, 10, np.int32), (4e-5 * gate, 0)) for gate in (1, 2, 3, 4)
    ]
    states = net.variable((2, 10), np.int8, hidden), net.variable((2, 10), np.int16, (2.0**-11, 0))
    y = net.lstm(given, weights, recurrent, biases, states, dtype=np.int8, grid=hidden)
    return net.model(y, *states)


def test_an_integer_layer_carries_the_integers_that_litert_does():
    x = np.random.default_rng(1).integers(-128, 128, (2, 30, 5), np.int8)
    whole, model = lanewise.load(integer_lstm(x))(x), integer_lstm(x[:, :1])
    stream, peer = lanewise.load(model).stream(), litert_session(model)
    for time in range(30):
        frame = x[:, time : time + 1]
        (y, hidden, cell), (_, their_hidden, their_cell) = stream(frame), peer({"t0": frame}).values()
        np.testing.assert_array_equal(y[:, 0], whole[0][:, time], strict=True)
        np.testing.assert_allclose(hidden, their_hidden, atol=1)
        np.testing.assert_allclose(cell, their_cell, atol=16)  # one unit of the hidden state
    np.testing.assert_equal((hidden, cell), whole[1:])


def hybrid_lstm(x, is_stored_as_int8, coupled=False, grid=None, **options):
    """Or else the float layer with the same weights, among which is -128."""
    net, random = LiteNet(), np.random.default_rng(0)

    def weights(gate, *shape):
        stored, scale = random.integers(-128, 128, shape, np.int8), np.float32(0.001 * (gate + 1))
        stored.flat[0] = -128
        if coupled and not gate:
            return None
        return net.constant(stored, grid or (scale, 0)) if is_stored_as_int8 else stored * scale

    inputs = [net.input(x), *[weights(gate, 10, depth) for depth in (5, 10) for gate in range(4)]]
    inputs += [weights(gate, 10) for gate in range(3)]
    inputs += [None if coupled and not gate else noise(10, seed=gate) for gate in range(4)]
    inputs += [None, None, net.variable((3, 10)), net.variable((3, 10)), *[None] * 4]
    options |= {"options": "UnidirectionalSequenceLSTM", "fusedActivationFunction": 4}
    net.add("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, **options)
    return net


@pytest.mark.parametrize(
    "options", [{"asymmetricQuantizeInputs": True}, {"coupled": True, "timeMajor": True, "cellClip": 0.7}]
)
def test_a_hybrid_layer_rounds_each_row_of_its_input(options):
    """So it is the float layer on rounded rows. LiteRT's also rounds the hidden state."""
    x = noise(3, 3, 5) * np.float32([0.1, 1, 5])[:, None]
    if options.get("asymmetricQuantizeInputs"):
        step = (x.max(2, keepdims=True, initial=0) - x.min(2, keepdims=True, initial=0)) / 255
    else:
        step = abs(x).max(2, keepdims=True) / 127
    hybrid, plain = hybrid_lstm(x, True, **options), hybrid_lstm(np.round(x / step) * step, False, **options)
    (expected,) = litert_session(plain.model())(plain.feeds).values()
    np.testing.assert_allclose(lanewise.load(hybrid.model(), fallback="error")(x), expected, atol=1e-5)
    assert_streams_match_litert(hybrid.model(), hybrid.varied_feeds(8), atol=3e-3)


def test_the_hybrid_layer_that_keras_writes(shared):
    path = shared / "field/more/tflite_hybrid_lstm.lite"
    assert_gives(path, *case(path), atol=1e-3)


def test_every_call_can_start_from_zero():
    net, _ = lstm(fusedActivationFunction=4)
    model, expected = lanewise.load(net.model(), state="reset"), litert_session(net.model())(net.feeds)
    for _ in range(2):
        assert_same(model.run(net.feeds), expected)


def test_refusals():
    with pytest.raises(lanewise.UnsupportedError, match="LSTM with a projection"):
        lanewise.load(lstm(projection=True)[0].model())
    with pytest.raises(lanewise.UnsupportedError, match="LSTM with other quantisation"):
        lanewise.load(hybrid_lstm(noise(3, 3, 5), True, grid=(0.01, 3)).model())
