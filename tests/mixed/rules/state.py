"""TFLite's variables and LSTM states, which make the calls of a case one stream.

Each node owns its variables, so it can be pruned like any other. `tflite_format.py` spells it out.
"""

import numpy as np

from tests.mixed import bounds, tflite_format
from tests.mixed.builder import FLOAT, INT8, INT32, NUMBERS
from tests.mixed.graph import Graph, Grid, Node, Sample, need
from tests.mixed.rules import elementwise


def _variable(g, initial, inner, old, new, results):
    """Reads a variable into `old`, runs the nodes of `inner`, and assigns it `new`."""
    body, held = Graph([old], inner.nodes, [new, *results]).without_dead_nodes(), []

    def evaluate(values):
        samples = body.evaluate(values, held or [values[initial]])
        held[:] = samples[:1]
        return samples[1:]

    outputs = [g.tensor([], y.dtype, y.grid) for y in results]
    return g.append(Node(tflite_format.VARIABLE, [initial], outputs, {"body": body}, evaluate, held.clear))


def _start(g, x, shape):
    """A variable's first value, and a tensor to read it into."""
    need(not g.is_onnx and g.calls > 1 and all(shape))
    initial = g.stored(g.random(shape, x.dtype), x.grid)
    return initial, g.tensor(initial.samples, x.dtype, x.grid, "p")


def delay(g):
    """What a tensor was the last time, which may have had another shape."""
    x = g.pick(where=lambda x: all(map(all, x.shapes)))
    initial, old = _start(g, x, x.shapes[0])
    return _variable(g, initial, g.inner(), old, x, [old])


def feedback(g):
    """Other rules compute the next value, and may keep variables of their own."""
    need(g.depth < 2)
    x, inner = g.pick(ranks=range(5)), g.inner()
    initial, old = _start(g, x, x.shapes[0])
    inner.pool.append(old)
    inner.grow(g.one_of(1, 2, 3))
    new = inner.find(lambda y: (y.shapes, y.dtype, y.grid) == (old.shapes, old.dtype, old.grid))
    if new is old and old.dtype in NUMBERS:
        new = elementwise.arithmetic(inner, old)
        need((new.shapes, new.dtype) == (old.shapes, old.dtype))
    own = {old, *[y for node in inner.nodes for y in node.outputs]}
    made = [y for y in dict.fromkeys([*inner.pool, new]) if y in own]
    return _variable(g, initial, inner, old, new, made[-g.one_of(1, 2) :])


def ring_buffer(g):
    """The latest rows along one axis, as in a streaming convolution."""
    x = g.pick(ranks=range(1, 5), where=lambda x: x.shape.count(None) <= 1)
    axis, rows, inner = x.shape.index(None) if None in x.shape else g.axis(x), g.one_of(1, 2, 5), g.inner()
    shape = [rows if i == axis else extent for i, extent in enumerate(x.shape)]
    initial, old = _start(g, x, shape)
    joined = inner.concat([old, x], axis)
    starts, every_axis = [-rows if i == axis else 0 for i in range(x.rank)], 2**x.rank - 1
    limits = map(g.ints, (starts, [0] * x.rank, [1] * x.rank))
    new = inner.add("STRIDED_SLICE", joined, *limits, options="StridedSlice", endMask=every_axis)
    return _variable(g, initial, inner, old, new, [joined])


def _lstm_weights(g, x, units, is_hybrid):
    """The weights on the state are small, so that an error does not grow from one time step to the next."""
    depth = x.shape[2]
    weights = [g.filters((units, depth), depth) for _ in range(4)]
    weights += [g.filters((units, units), 64 * units**2) for _ in range(4)]
    biases = [g.random((units,)) for _ in range(4)]
    if not (x.grid or is_hybrid):
        return list(map(g.stored, weights + biases))
    grid = Grid(np.float32(2.0**-6), 0)
    weights = [g.stored(np.round(w / grid.scale).clip(-127, 127).astype(INT8), grid) for w in weights]
    if is_hybrid:
        return weights + list(map(g.stored, biases))
    sums = Grid(x.grid.scale * grid.scale, 0)
    return weights + [g.stored(np.round(bias / sums.scale).astype(INT32), sums) for bias in biases]


def _hybrid_error(x, weights, options):
    """An input on a tie may round either way. Only LiteRT rounds the hidden state, which is below one."""
    low, high = x.min(2, keepdims=True, initial=0), x.max(2, keepdims=True, initial=0)
    is_asymmetric = options["asymmetricQuantizeInputs"]
    step = (high - low) / 255 if is_asymmetric else np.maximum(high, -low) / 127
    codes = np.concatenate([x, low], 2) / np.where(step, step, 1)
    ties = (abs(codes % 1 - 0.5) < 1e-3).sum(2, keepdims=True)
    real = [abs(w.arrays[0] * w.grid.scale) for w in weights]
    return 8 * (np.max(ties * step) * np.max(real[:4]) + np.sum(real[4:], 2).max() / 254) + 64 * bounds.ULP


def lstm(g):
    """LiteRT resets its states when a subgraph is entered or an input is resized, so neither may happen."""
    is_steady = all(len(set(extents)) == 1 for extents in (g.batches, g.heights, g.widths))
    need(not g.is_onnx and g.calls > 1 and not g.depth and is_steady)
    x = g.pick([FLOAT, INT8], [3], lambda x: all(x.shape) and x.is_exact)
    y = g.tensor([], x.dtype, x.grid and Grid(np.float32(2.0**-7), g.one_of(0, -7)))
    is_hybrid = not x.grid and g.chance(0.4)
    inputs = [x, *_lstm_weights(g, x, g.one_of(3, 8, 17), is_hybrid)]
    options = {"timeMajor": g.chance(0.3), "asymmetricQuantizeInputs": is_hybrid and g.chance(0.5)}
    node, peers = Node(tflite_format.LSTM, inputs, [y], options), []
    model = tflite_format.write(Graph([] if x.is_stored else [x], [node], [y]))

    def evaluate(values):
        peers[:] = peers or [tflite_format.oracle(model)]
        result = peers[0]({x.name: values[x].array})[y.name]
        if x.grid:
            return [Sample(result, 2.0)]
        if is_hybrid:
            return [Sample(result, _hybrid_error(values[x].array, inputs[1:9], options))]
        gates = max(bounds.product(g.is_fast, 2, 1)(result, values[x], values[w]) for w in inputs[1:5])
        return [Sample(result, 8 * gates + 64 * bounds.ULP)]

    node.evaluate, node.restart = evaluate, peers.clear
    return g.append(node)


RULES = (delay, feedback, feedback, ring_buffer, lstm, lstm)
