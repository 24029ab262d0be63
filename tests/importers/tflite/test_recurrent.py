"""The fused LSTM against LiteRT."""

import numpy as np
import pytest

import lanewise
from tests.importers.agreement import assert_matches_litert, assert_same
from tests.support.onnx_models import noise
from tests.support.tflite_models import LiteNet, litert_session


def lstm(coupled=False, peepholes=False, projection=False, **options):
    net, units = LiteNet(), 10
    x = net.input(noise(3, 3, 5))
    w, r, biases, seen = [
        [None if coupled and not gate else noise(*shape, seed=seed + gate) / 2 for gate in range(4)]
        for seed, shape in ((0, (units, 5)), (4, (units, units)), (8, (units,)), (12, (units,)))
    ]
    states = [net.tensor((3, units), np.float32) for _ in range(2)]
    for state in states:
        net.graph.tensors[state].isVariable = True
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
    assert_matches_litert(lstm(**options)[0])


def test_every_call_starts_from_zero():
    net, _ = lstm(fusedActivationFunction=4)
    model, expected = lanewise.load(net.model(), state="reset"), litert_session(net.model())(net.feeds)
    for _ in range(2):
        assert_same(model.run(net.feeds), expected)


def test_refusals():
    with pytest.raises(lanewise.UnsupportedError, match="LSTM with a projection"):
        lanewise.load(lstm(projection=True)[0].model())
    net, states = lstm()
    with pytest.raises(lanewise.UnsupportedError, match="state variable 't1'"):
        lanewise.load(net.model(net.graph.operators[-1].outputs[0], states[0]))
