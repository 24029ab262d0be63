"""Branches and loops, whose bodies the same rules grow."""

from dataclasses import replace

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import BOOL, FLOAT, INT64, NUMBERS
from tests.mixed.graph import Graph, Node, Sample, TensorList, need
from tests.mixed.rules import elementwise, indexing, sequences
from tests.mixed.rules.rows import reduced

DEEPEST = 3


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


def next_state(g, state):
    y = _newest_like(g, state, may_resize=g.is_onnx and g.chance(0.2))
    return elementwise.arithmetic(g, state) if y is state and y.dtype in NUMBERS and g.chance(0.8) else y


def _odd_state(g, state, others):
    """What a driver that swaps buffers may get wrong. `others` are the other states and their results."""
    way = g.one_of("other", "other", "same", "outer", "constant", "longer", "rank")
    if way == "longer" and state.rank:
        return g.concat([state, _newest_like(g, state, may_resize=False)], g.axis(state))
    if way == "rank" and g.is_onnx and state.rank:
        return g.add("Unsqueeze", state, g.ints([0])) if g.chance(0.5) else g.reshape(state, [-1])
    if way == "constant" and state.arrays[0].size:
        return g.stored(g.random(state.shapes[0], state.dtype), state.grid)
    options = {"other": others, "outer": g.pool}.get(way, [])
    alike = [y for y in options if (y.dtype, y.grid, y.rank) == (state.dtype, state.grid, state.rank)]
    return g.rng.choice(alike or [state])


def grow_body(g, steps):
    """Now and then with a count or a fallback, which ends a subgraph."""
    if g.chance(0.2):
        g.step(g.one_of(indexing.nonzero, elementwise.fallback))
    g.grow(steps)
    if g.chance(0.15):
        g.step(g.one_of(branch, guarded, loop))


def _folded(nodes):
    """What LiteRT may work out before it runs."""
    folded = set()
    for node in nodes:
        if node.kind == "SHAPE" or all(x.is_stored or x in folded for x in node.reads):
            folded.update(node.outputs)
    return folded


def as_body(g, inputs, outputs):
    """Outputs are copied where ONNX demands it, or where LiteRT would get them wrong or crash."""
    if g.is_onnx:
        unfit = set(outputs) - {y for node in g.nodes for y in node.outputs} - set(inputs * g.chance(0.7))
    else:
        unfit = {y for y in outputs if y.is_stored} | _folded(g.nodes)
        unfit |= {y for y, x in zip(outputs, inputs, strict=False) if y in inputs and y is not x}
    unfit |= {y for y in outputs if outputs.count(y) > 1}
    outputs = [_copy(g, y) if y in unfit else y for y in outputs]
    return Graph(inputs, g.nodes, outputs).without_dead_nodes()


def _captured(*bodies):
    """TFLite's subgraphs see no outer tensors, so these become their inputs."""
    return list(dict.fromkeys([x for body in bodies for x in body.captured if not x.is_stored]))


def blanks(g, tensors):
    return [parameter(g, replace(x, samples=[]), "t") for x in tensors]


def parameter(g, x, prefix="p"):
    """An input of a body, which is `x` in the first trip."""
    if isinstance(x, TensorList):
        return sequences.blank(g, x.dtype, x.samples)
    return g.tensor(x.samples, x.dtype, x.grid, prefix)


def _copy(g, x):
    if not isinstance(x, TensorList):
        return g.either("Identity", "CAST", x)
    return g.append(Node("Identity", [x], blanks(g, [x]), {}, lambda values: [values[x]]))[0]


def branch(g):
    need(g.depth < DEEPEST)
    condition, first, second = _condition(g), g.inner(), g.inner()
    grow_body(first, g.one_of(1, 2, 3))
    grow_body(second, g.one_of(0, 1, 2))
    results, may_resize = first.pool[-g.one_of(1, 1, 2) :], g.chance(0.3)
    need(results)
    results += [g.rng.choice(results + g.pool)] * g.chance(0.25)
    others = [
        _newest_like(second, y, may_resize) or second.operand(y.shapes, y.dtype, y.grid) for y in results
    ]
    need(all(a.grid == b.grid for a, b in zip(results, others, strict=True)))
    return _choice(g, condition, *g.rng.sample([as_body(first, [], results), as_body(second, [], others)], 2))


def _choice(g, condition, *bodies):
    passed = [] if g.is_onnx else _captured(*bodies)
    then, otherwise = (replace(body, inputs=passed) for body in bodies)

    def evaluate(values):
        need(values[condition].array.size == 1, "has no single condition")  # as on a later trip of a loop
        taken = then if values[condition].array.item() else otherwise
        return taken.evaluate(values, [values[x] for x in passed])

    if g.is_onnx:
        kind, attributes = "If", {"then_branch": then, "else_branch": otherwise}
    else:
        kind, attributes = "IF", {"options": "If", "thenSubgraphIndex": then, "elseSubgraphIndex": otherwise}
    return g.append(Node(kind, [condition, *passed], blanks(g, then.outputs), attributes, evaluate))


def guarded(g):
    """A side that cannot run in the calls that do not take it. LiteRT would prepare both."""
    need(g.is_onnx and g.depth < DEEPEST)
    first, second = g.inner(), g.inner()
    if x := g.find(lambda x: None in x.shape) if g.chance(0.7) else None:
        axis, sample = x.shape.index(None), g.rng.choice(x.samples)
        value, limit, test = g.extent_of(x, axis), g.ints(sample.array.shape[axis]), "Equal"
    else:
        source = g.pick(where=lambda x: x.least(0))
        x = g.input([()] * g.calls, INT64)
        value, limit, test = g.add("Abs", x), g.extent_of(source, 0), "Less"
        sample = Sample(np.zeros((), INT64))
    condition = g.add(test, value, limit, bound=bounds.compared, dtype=BOOL)
    # To the rules, every call seems to be one that takes this side.
    seen = g.tensor([sample] * g.calls, x.dtype, x.grid)
    first.nodes.append(Node("Identity", [x], [seen], {}, lambda values: [values[x]]))
    if test == "Equal":
        first.pool.append(first.reshape(seen, sample.array.shape))
    else:
        first.pool.append(first.add("Gather", source, seen))
    first.grow(g.one_of(0, 1, 2))
    y = first.pool[-1]
    other = _newest_like(second, y, may_resize=True) or second.operand(y.shapes, y.dtype, y.grid)
    need(other.grid == y.grid)
    return _choice(g, condition, as_body(first, [], [y]), as_body(second, [], [other]))


def _trip_count(g):
    if g.chance(0.7):
        return g.ints(g.one_of(0, 1, 2, 2, 3, 3))
    x = g.pick()
    extent = g.either("Gather", "GATHER", g.shape_of(x), g.ints(g.axis(x)))
    return g.either("Min", "MINIMUM", extent, g.ints(3))


def _trip_number(g, inner):
    """The body may compute with it, or cut a tensor there."""
    number = parameter(g, g.ints(0))
    # ONNX Runtime counts in place, which would spoil a result that is the number itself.
    inner.pool += [inner.arithmetic("Add", number, g.ints(1))] * g.chance(0.2)
    inner.pool += [inner.cast(number, FLOAT)] * g.chance(0.3)
    if g.is_onnx and g.chance(0.3):
        x, bound = inner.pick(), inner.reshape(number, [1])
        after = inner.arithmetic("Add", bound, g.ints([1]))
        ends = g.one_of((bound, after), (g.ints([0]), after), (g.ints([0]), bound), (bound, g.ints([99])))
        inner.pool.append(inner.add("Slice", x, *ends, g.ints([g.axis(x)])))
    return number


def loop(g):
    need(g.depth < DEEPEST)
    starts = [g.pick(ranks=range(5))]
    for _ in range(g.one_of(0, 0, 1, 1, 2)):
        x = starts[-1]
        starts.append(g.operand(x.shapes, x.dtype, x.grid) if g.chance(0.5) else g.pick(ranks=range(5)))
    trips, inner = _trip_count(g), g.inner()
    states = [parameter(g, x) for x in starts]
    inner.pool += states
    number = _trip_number(g, inner)
    grow_body(inner, g.one_of(0, 1, 2, 3))
    results = []
    for x in states:
        others = [y for y in states + results if y is not x]
        results.append(_odd_state(inner, x, others) if g.chance(0.45) else next_state(inner, x))
    finish = _onnx_loop if g.is_onnx else _tflite_loop
    return finish(g, inner, trips, number, starts, states, results)


def _onnx_loop(g, inner, trips, number, starts, states, results):
    true = g.stored(True)
    going = parameter(g, true)
    begins = g.reshape(_condition(g), []) if g.chance(0.1) else true
    scanned = [inner.pick(ranks=range(4)) for _ in range(g.one_of(0, 0, 0, 1, 1, 2))]
    goes_on = inner.reshape(_condition(inner), []) if g.chance(0.25) else going
    body = as_body(inner, [number, going, *states], [goes_on, *results, *scanned])
    # After no trips, the spec leaves the shape of a scan output open, so it is then judged only as a vector.
    may_be_empty = not all(array.item() > 0 for array in trips.arrays + begins.arrays) or g.depth

    def evaluate(values):
        carried, rows, again = [values[x] for x in starts], [], values[begins]
        while again.array and len(rows) < values[trips].array.item():
            trip = Sample(np.array(len(rows), np.int64))
            again, *given = body.evaluate(values, [trip, true.samples[0], *carried])
            carried, rows = given[: len(starts)], [*rows, given[len(starts) :]]
        return [*carried, *[_stacked(x, [row[i] for row in rows]) for i, x in enumerate(scanned)]]

    node = Node("Loop", [trips, begins, *starts], blanks(g, starts + scanned), {"body": body}, evaluate)
    outputs = g.append(node)
    for position in range(len(starts), len(outputs)) if may_be_empty else ():
        outputs[position].is_judged = False
        outputs[position] = g.reshape(outputs[position], [-1])
    return outputs


def _stacked(x, rows):
    if not rows:
        return Sample(np.zeros((0, *x.shapes[0]), x.dtype))
    need(len({row.array.shape for row in rows}) == 1)
    return Sample(np.stack([row.array for row in rows]), max(row.error for row in rows))


def _tflite_loop(g, inner, trips, number, starts, states, results):
    """Carries the counter, the states, and unchanged whatever the two subgraphs read from outside."""
    tester = g.inner()
    test = as_body(tester, [number, *states], [tester.add("LESS", number, trips, dtype=BOOL)])
    body = as_body(inner, [number, *states], [inner.arithmetic("Add", number, g.ints(1)), *results])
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
    return g.append(Node("WHILE", inputs, blanks(g, inputs), attributes, evaluate))[1 : 1 + len(starts)]


def _changed(g, items, like, times):
    """The sequence after so many changes, before each of which it may be read."""
    for _ in range(times):
        if g.chance(0.25):
            sequences.read(g, items)
            g.grow(g.one_of(0, 1))
        ways = [sequences.append] * 12 + [sequences.rearrange, lambda g, _, like: sequences.start(g, like)]
        ways += [_through_branch, _through_loop] * 3 * (g.depth < DEEPEST)
        items = g.rng.choice(ways)(g, items, like)
    return items


def _through_branch(g, items, like):
    condition, sides = _condition(g), (g.inner(), g.inner())
    bodies = [as_body(side, [], [_changed(side, items, like, g.one_of(0, 1, 1, 2))]) for side in sides]
    return _choice(g, condition, *bodies)[0]


def _through_loop(g, items, like):
    trips, inner = _trip_count(g), g.inner()
    states = [parameter(g, items), parameter(g, like)]
    inner.pool.append(states[1])
    number = _trip_number(g, inner)
    grow_body(inner, g.one_of(0, 0, 1))
    results = [_changed(inner, states[0], like, g.one_of(1, 1, 2, 3)), next_state(inner, states[1])]
    items, *others = _onnx_loop(g, inner, trips, number, [items, like], states, results)
    g.pool += others
    return items


def collect(g):
    """A sequence passes through a loop or a branch, and is then read."""
    need(g.is_onnx and g.depth < DEEPEST)
    like = g.pick(ranks=range(5))
    items = _changed(g, sequences.start(g, like), like, g.one_of(0, 0, 1))
    items = g.one_of(_through_loop, _through_loop, _through_branch)(g, items, like)
    items = _changed(g, items, like, g.one_of(0, 0, 1))
    need(sum(sequences.read(g, items) for _ in range(g.one_of(1, 2, 3))))
    return []


RULES = (branch, branch, loop, loop, loop, guarded, collect, collect)
