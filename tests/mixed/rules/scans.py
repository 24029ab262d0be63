"""Scan, whose body the same rules grow."""

import numpy as np

from tests.mixed.graph import Node, Sample, need
from tests.mixed.rules.control import DEEPEST, as_body, blanks, grow_body, next_state, parameter

_LONGEST = 6  # trips, each of which adds to the bounds


def _rows(sample, axis, is_backwards):
    rows = [Sample(np.asarray(row), sample.error) for row in np.moveaxis(sample.array, axis, 0)]
    return rows[::-1] if is_backwards else rows


def _stacked(rows, axis, is_backwards):
    need(len({row.array.shape for row in rows}) == 1)
    arrays = [row.array for row in (rows[::-1] if is_backwards else rows)]
    return Sample(np.stack(arrays, axis), max(row.error for row in rows))


def _scanned(g):
    """One or two tensors, each with its axis and its direction."""
    x = g.pick()
    axis = g.axis(x) - x.rank * g.chance(0.3)
    need(x.least(axis) and max(x.extents(axis)) <= _LONGEST)
    found = [(x, axis)]
    if g.chance(0.4):
        y = g.operand([(shape[axis], 3) for shape in x.shapes], x.dtype)
        found.append(g.one_of((y, 0), (x, axis)))
    return [(tensor, along, int(g.chance(0.4))) for tensor, along in found]


def scan(g):
    """ONNX Runtime takes neither an empty tensor nor a state that changes its shape."""
    need(g.is_onnx and g.depth < DEEPEST)
    scanned, inner = _scanned(g), g.inner()
    starts = [g.pick(ranks=range(5)) for _ in range(g.one_of(0, 1, 1, 2))]
    states = [parameter(g, x) for x in starts]
    rows = [
        g.tensor([_rows(sample, *walk)[0] for sample in x.samples], x.dtype, x.grid, "p")
        for x, *walk in scanned
    ]
    inner.pool += states + rows
    grow_body(inner, g.one_of(0, 1, 2, 3))
    results = [next_state(inner, x) for x in states]
    given = [inner.pick(ranks=range(4)) for _ in range(g.one_of(0, 1, 1, 2) or not states)]
    walks = [(g.rng.randint(-y.rank - 1, y.rank), int(g.chance(0.4))) for y in given]
    # ONNX Runtime leaves a result unwritten if it is an input of the body.
    outputs = [inner.add("Identity", y) if y in states + rows else y for y in results + given]
    body = as_body(inner, states + rows, outputs)

    def evaluate(values):
        carried, trips = [values[x] for x in starts], []
        taken = [_rows(values[x], *walk) for x, *walk in scanned]
        need(taken[0] and len(taken[0]) == len(taken[-1]))
        for samples in zip(*taken, strict=True):
            made = body.evaluate(values, [*carried, *samples])
            need(all(sample.array.size for sample in (*samples, *made)))
            need(all(old.array.shape == new.array.shape for old, new in zip(carried, made, strict=False)))
            carried, trips = made[: len(starts)], [*trips, made[len(starts) :]]
        return [*carried, *[_stacked([trip[i] for trip in trips], *walk) for i, walk in enumerate(walks)]]

    tensors, axes, directions = map(list, zip(*scanned, strict=True))
    attributes = {"body": body, "num_scan_inputs": len(scanned)}
    attributes |= {"scan_input_axes": axes, "scan_input_directions": directions}
    if walks:
        axes, directions = map(list, zip(*walks, strict=True))
        attributes |= {"scan_output_axes": axes, "scan_output_directions": directions}
    return g.append(Node("Scan", starts + tensors, blanks(g, starts + given), attributes, evaluate))


RULES = (scan,)
