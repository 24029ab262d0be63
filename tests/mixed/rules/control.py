"""Branches and loops, whose bodies the same rules grow."""

from dataclasses import replace

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import BOOL, FLOAT, NUMBERS
from tests.mixed.graph import Graph, Node, Sample, need
from tests.mixed.rules import elementwise
from tests.mixed.rules.rows import reduced

DEEPEST = 2


def _condition(g):
    """One boolean, from a shape, from data, or from an input of its own."""
    if g.chance(0.2):
        return g.operand([(1,)] * g.calls, BOOL)
    if g.chance(0.5):
        x = g.pick()
        axis = x.shape.index(None) if None in x.shape else g.axis(x)
        value, threshold = g.extent_of(x, axis), g.ints(g.rng.choice(x.extents(axis)))
    else:
        x = g.pick(NUMBERS)
        value, threshold = reduced(g, "Sum", x, list(range(x.rank)), False), np.zeros((), x.dtype)
    return g.either(
        *g.rng.choice(elementwise.COMPARISONS), value, threshold, bound=bounds.compared, dtype=BOOL
    )


def _newest_like(g, x, may_resize):
    """A tensor that can stand for `x`, or None."""

    def suits(y):
        has_shape = y.rank == x.rank if may_resize else y.shapes == x.shapes
        return has_shape and (y.dtype, y.grid) == (x.dtype, x.grid)

    return next(filter(suits, reversed(g.pool)), None)


def _next_state(g, state):
    y = _newest_like(g, state, may_resize=g.is_onnx and g.chance(0.2))
    return elementwise.arithmetic(g, state) if y is state and y.dtype in NUMBERS and g.chance(0.8) else y


def _folded(nodes):
    """What LiteRT may work out before it runs."""
    folded = set()
    for node in nodes:
        if node.kind == "SHAPE" or all(x.is_stored or x in folded for x in node.reads):
            folded.update(node.outputs)
    return folded


def _body(g, inputs, outputs):
    """Outputs are copied where ONNX demands it, or where LiteRT would leave them unwritten or crash."""
    if g.is_onnx:
        unfit = set(outputs) - {y for node in g.nodes for y in node.outputs}
    else:
        unfit = {y for y in outputs if y.is_stored} | _folded(g.nodes)
    unfit |= {y for y in outputs if outputs.count(y) > 1}
    outputs = [g.either("Identity", "CAST", y) if y in unfit else y for y in outputs]
    return Graph(inputs, g.nodes, outputs).without_dead_nodes()


def _captured(*bodies):
    """TFLite's subgraphs see no outer tensors, so these become their inputs."""
    return list(dict.fromkeys([x for body in bodies for x in body.captured if not x.is_stored]))


def _blank(g, tensors):
    return [g.tensor([], x.dtype, x.grid) for x in tensors]


def branch(g):
    need(g.depth < DEEPEST)
    condition, first, second = _condition(g), g.inner(), g.inner()
    first.grow(g.one_of(1, 2, 3))
    second.grow(g.one_of(0, 1, 2))
    results, may_resize = first.pool[-g.one_of(1, 1, 2) :], g.chance(0.3)
    need(results)
    others = [
        _newest_like(second, y, may_resize) or second.operand(y.shapes, y.dtype, y.grid) for y in results
    ]
    need(all(a.grid == b.grid for a, b in zip(results, others, strict=True)))
    bodies = g.rng.sample([_body(first, [], results), _body(second, [], others)], 2)
    passed = [] if g.is_onnx else _captured(*bodies)
    then, otherwise = (replace(body, inputs=passed) for body in bodies)

    def evaluate(values):
        taken = then if values[condition].array.item() else otherwise
        return taken.evaluate(values, [values[x] for x in passed])

    if g.is_onnx:
        kind, attributes = "If", {"then_branch": then, "else_branch": otherwise}
    else:
        kind, attributes = "IF", {"options": "If", "thenSubgraphIndex": then, "elseSubgraphIndex": otherwise}
    return g.append(Node(kind, [condition, *passed], _blank(g, results), attributes, evaluate))


def _trip_count(g):
    if g.chance(0.7):
        return g.ints(g.one_of(0, 1, 2, 2, 3, 3))
    x = g.pick()
    extent = g.either("Gather", "GATHER", g.shape_of(x), g.ints(g.axis(x)))
    return g.either("Min", "MINIMUM", extent, g.ints(3))


def _parameter(g, x):
    """An input of a body, which is `x` in the first trip."""
    return g.tensor(x.samples, x.dtype, x.grid, "p")


def loop(g):
    need(g.depth < DEEPEST)
    starts = [g.pick(ranks=range(5)) for _ in range(g.one_of(1, 1, 2))]
    trips, inner = _trip_count(g), g.inner()
    number, states = _parameter(g, g.ints(0)), [_parameter(g, x) for x in starts]
    inner.pool += [inner.cast(number, FLOAT)] * g.chance(0.3) + states
    inner.grow(g.one_of(1, 2, 3))
    results = [_next_state(inner, x) for x in states]
    finish = _onnx_loop if g.is_onnx else _tflite_loop
    return finish(g, inner, trips, number, starts, states, results)


def _onnx_loop(g, inner, trips, number, starts, states, results):
    true = g.stored(True)
    going = _parameter(g, true)
    scanned = [inner.pick(ranks=range(4))] if g.chance(0.4) else []
    goes_on = inner.reshape(_condition(inner), []) if g.chance(0.25) else going
    body = _body(inner, [number, going, *states], [goes_on, *results, *scanned])

    def evaluate(values):
        carried, rows = [values[x] for x in starts], []
        for trip in range(values[trips].array.item()):
            again, *given = body.evaluate(values, [Sample(np.array(trip, np.int64)), values[true], *carried])
            carried, rows = given[: len(starts)], rows + given[len(starts) :]
            if not again.array:
                break
        if not scanned:
            return carried
        # After no trips, the spec leaves the shape of a scan output open.
        need(len({row.array.shape for row in rows}) == 1)
        return [*carried, Sample(np.stack([row.array for row in rows]), max(row.error for row in rows))]

    return g.append(
        Node("Loop", [trips, true, *starts], _blank(g, starts + scanned), {"body": body}, evaluate)
    )


def _tflite_loop(g, inner, trips, number, starts, states, results):
    """Carries the counter, the states, and unchanged whatever the two subgraphs read from outside."""
    tester = g.inner()
    test = _body(tester, [number, *states], [tester.add("LESS", number, trips, dtype=BOOL)])
    body = _body(inner, [number, *states], [inner.arithmetic("Add", number, g.ints(1)), *results])
    passed = _captured(test, body)
    test = replace(test, inputs=test.inputs + passed)
    body = replace(body, inputs=body.inputs + passed, outputs=body.outputs + passed)
    inputs = [g.ints(0), *starts, *passed]

    def evaluate(values):
        carried = [values[x] for x in inputs]
        while test.evaluate(values, carried)[0].array:
            carried = body.evaluate(values, carried)
        return carried

    attributes = {"options": "While", "condSubgraphIndex": test, "bodySubgraphIndex": body}
    return g.append(Node("WHILE", inputs, _blank(g, inputs), attributes, evaluate))[1 : 1 + len(starts)]


RULES = (branch, loop)
