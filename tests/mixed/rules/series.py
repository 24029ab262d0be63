"""Layers that go along one axis, as in models of sound and text. Only ONNX has them as such."""

from tests.mixed import bounds
from tests.mixed.builder import CHANNELS, FLOAT
from tests.mixed.graph import need

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def _pick_series(g, fixed_axis):
    need(g.is_onnx)
    return g.pick([FLOAT], [3], lambda x: x.shape[fixed_axis] and all(map(x.least, range(3))))


def convolution(g):
    x, taps = _pick_series(g, 1), g.one_of(1, 3, 5)
    weights = g.weights(g.filters((g.rng.choice(CHANNELS), x.shape[1], taps), x.shape[1] * taps))
    bound = bounds.product(g.is_fast, 1, (1, 2), taps)
    return g.add("Conv", x, weights, bound=bound, pads=[taps // 2] * 2, strides=[g.one_of(1, 2)])


def recurrent(g):
    """The weights on the state are small, so that an error does not grow from step to step."""
    x, kind, units = _pick_series(g, 2), g.rng.choice(list(GATES)), g.one_of(3, 8, 17)
    direction = g.one_of("forward", "reverse", "bidirectional")
    rows = (1 + (direction == "bidirectional"), GATES[kind] * units)
    weights, feedback = g.filters((*rows, x.shape[2]), x.shape[2]), g.filters((*rows, units), 64 * units**2)

    def bound(result, x, weights, _):
        gates = bounds.product(g.is_fast, 2, 2)(result, x, weights)
        return 8 * gates + 64 * bounds.ULP

    states = g.add(kind, x, weights, feedback, bound=bound, hidden_size=units, direction=direction)
    return g.transpose(states, (2, 1, 0, 3))


RULES = (convolution, recurrent)
