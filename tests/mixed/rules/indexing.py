"""Operators whose indices, or whose very shapes, come from data."""

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import BOOL, FLOAT, INT32, INT64, NUMBERS
from tests.mixed.graph import need


def _indices(g, extent, shape):
    """Constant, or worked out from integers at run time."""
    need(extent)
    if g.chance(0.6):
        return g.ints(g.integers(-extent if g.is_onnx else 0, extent - 1, shape))
    numbers = g.operand([shape] * g.calls, g.index_type)
    return g.either("Mod", "FLOOR_MOD", numbers, g.ints(extent), bound=bounds.exact)


def gather(g):
    x = g.pick(ranks=range(1, 5))
    axis = g.axis(x)
    indices = _indices(g, x.least(axis), g.one_of((), (1,), (3,), (8,), (2, 3)))
    if g.is_onnx:
        return g.add("Gather", x, indices, axis=axis)
    return g.add("GATHER", x, indices, options="Gather", axis=axis)


def gather_elements(g):
    x = g.pick()
    axis = g.axis(x)
    shape = tuple(3 if i == axis else n for i, n in enumerate(x.shape))
    need(all(shape))
    return g.either("GatherElements", None, x, _indices(g, x.least(axis), shape), axis=axis)


def scatter(g):
    """No row is written twice, since the order of writes is open."""
    x = g.pick(ranks=range(1, 5))
    need(x.least(0))
    rows = g.rng.sample(range(x.least(0)), g.rng.randint(1, min(x.least(0), 3)))
    updates = g.operand([(len(rows), *shape[1:]) for shape in x.shapes], x.dtype, x.grid)
    if g.is_onnx:
        return g.add("ScatterND", x, g.ints(rows).arrays[0][:, None], updates)
    need(updates.grid == x.grid)
    if x.dtype in NUMBERS and g.chance(0.5):
        return g.add("SCATTER_ND", g.ints([[row] for row in rows]), updates, g.shape_of(x), dtype=x.dtype)
    return g.add("DYNAMIC_UPDATE_SLICE", x, updates, g.ints([rows[0]] + [0] * (x.rank - 1)))


def scatter_rows(g):
    """As exporters assign to whole rows: each row's index is expanded over its elements."""
    need(g.is_onnx)
    x = g.pick(ranks=range(2, 5))
    need(x.least(0))
    rows = g.rng.sample(range(x.least(0)), g.rng.randint(1, min(x.least(0), 3)))
    updates = g.operand([(len(rows), *shape[1:]) for shape in x.shapes], x.dtype, x.grid)
    column = (len(rows), *[1] * (x.rank - 1))
    zeros = g.add("Mul", g.operand([column] * g.calls, INT64), g.ints(0), bound=bounds.exact)
    indices = g.add("Add", zeros, g.ints(np.reshape(rows, column)), bound=bounds.exact)
    return g.add("ScatterElements", x, g.add("Expand", indices, g.shape_of(updates)), updates)


def nonzero(g):
    """The coordinates, or the elements or rows of a tensor that lie at them."""
    x = g.pick(ranks=range(1, 5))
    mask = x
    if x.dtype != BOOL:
        # LiteRT compares these in fixed point, which aborts on a scale of 1 and loses small ones.
        need(g.is_onnx or x.dtype in NUMBERS or (x.grid and 1 / 128 < x.grid.scale < 0.9))
        threshold = g.stored(np.array(g.one_of(0, 1, 3), x.dtype), x.grid)
        mask = g.either("Greater", "GREATER", x, threshold, bound=bounds.compared, dtype=BOOL)
    coordinates = g.either("NonZero", "WHERE", mask, bound=bounds.exact, dtype=INT64)
    if g.chance(0.3):
        return coordinates
    source = g.find(lambda y: [shape[: x.rank] for shape in y.shapes] == x.shapes) or x
    rows = g.transpose(coordinates, (1, 0)) if g.is_onnx else coordinates
    return g.either("GatherND", "GATHER_ND", source, rows)


def top_k(g):
    x = g.pick(NUMBERS, where=lambda x: x.is_exact)
    axis = g.axis(x) if g.is_onnx else x.rank - 1
    count = g.ints([g.one_of(1, 2, 5)])
    if x.least(axis) < count.arrays[0][0]:
        count = g.either("Min", "MINIMUM", count, g.extent_of(x, axis))
    if g.is_onnx:
        attributes = {"axis": axis, "largest": g.one_of(0, 1, 1)}
        return g.add("TopK", x, count, bound=bounds.exact, dtype=[x.dtype, INT64], **attributes)
    return g.add("TOPK_V2", x, g.reshape(count, []), bound=bounds.exact, dtype=[x.dtype, INT32])


def arg_extreme(g):
    x = g.pick(NUMBERS, where=lambda x: x.is_exact)
    axis, kind = g.axis(x), g.one_of("Max", "Min")
    need(x.least(axis))
    if g.is_onnx:
        attributes = {"axis": axis, "keepdims": g.one_of(0, 1), "select_last_index": g.one_of(0, 0, 1)}
        return g.add(f"Arg{kind}", x, bound=bounds.exact, dtype=INT64, **attributes)
    attributes = {"options": f"Arg{kind}", "outputType": 2}  # int32
    return g.add(f"ARG_{kind.upper()}", x, g.ints([axis]), bound=bounds.exact, dtype=INT32, **attributes)


def one_hot(g):
    x = g.pick([g.index_type], range(1, 4))
    indices = g.either("Mod", "FLOOR_MOD", x, g.ints(5), bound=bounds.exact)
    if g.is_onnx:
        return g.add("OneHot", indices, g.ints(5), np.float32([0, 1]), dtype=FLOAT, axis=-1)
    values = np.float32(1), np.float32(0)
    return g.add("ONE_HOT", indices, g.ints(5), *values, dtype=FLOAT, options="OneHot", axis=-1)


RULES = (
    gather,
    gather,
    gather_elements,
    scatter,
    scatter_rows,
    nonzero,
    nonzero,
    top_k,
    arg_extreme,
    one_hot,
)
