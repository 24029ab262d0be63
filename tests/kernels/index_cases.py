"""The families of exact integer arithmetic, and of indices that are known only at run time."""

import itertools

import numpy as np

from lanewise.graph.expression import INTEGER_PRIMITIVES, X, Y, call, in_type
from lanewise.graph.node import INT32, INT64, constant
from lanewise.graph.operators.arithmetic import Map, Reduce, RunningSum
from lanewise.graph.operators.movement import Pad, Transpose
from lanewise.importers.compositions import indexing
from lanewise.shapes.sizes import unfixed
from tests.support.graphs import conv, graph_of, tensor


def spread(x):
    """Seeded integers are small. This scatters them over their whole type, with both signs."""
    odd = constant(0x5851F42D4C957F2D >> 64 - 8 * x.dtype.itemsize | 1, x.dtype)
    return Map(in_type(X * Y, x.dtype), x.dtype)(x, odd)


def within(x, extent):
    """Seeded integers as indices from either end of an axis."""
    return Map(in_type(call("mod", X, 2 * extent) - extent, x.dtype), x.dtype)(x)


def integer_arithmetic(lanes):
    for dtype in (INT32, INT64):
        limits = np.iinfo(dtype)
        edges = np.array([0, 1, -1, 2, -7, 2**24 + 1, limits.max, limits.min], dtype)
        operands = {"neg": (X,), "abs": (X,), "where": (call(f"{dtype}_less", X, Y), X, Y)}
        maps = [
            Map(call(primitive, *operands.get(name, (X, Y))), dtype)
            for primitive, (name, kind) in INTEGER_PRIMITIVES.items()
            if kind == dtype
        ]

        def build(x, maps=maps, edges=edges):
            a = Pad(((0, 1), (0, 0)), edges[-1].item())(spread(x))
            return tuple([op(a, constant(edges)) for op in maps])

        yield graph_of(build, tensor(lanes + 2, 1, dtype=dtype))
        for kind, axis in itertools.product(("sum", "prod", "max", "argmin"), (0, 1)):
            x = tensor(unfixed(3), unfixed(2 * lanes + 1), dtype=dtype)
            yield graph_of(lambda x, k=kind, a=axis: Reduce(k, (a,))(spread(x)), x)
        yield graph_of(Reduce("min", (1,)), tensor(2, 0, dtype=dtype))
        yield graph_of(lambda x: Map(X * 0.5)(spread(x)), tensor(lanes + 1, dtype=dtype))
    narrow = np.dtype(np.int8)
    yield graph_of(Map(in_type(X * Y / 3, narrow), narrow), *[tensor(lanes + 1, dtype=narrow) for _ in "xy"])
    yield graph_of(Map(X * 2.0**50, INT64), tensor(lanes + 1))


def running_sums(lanes):
    for dtype, axis, length in itertools.product((np.float32, np.int64), (0, 1), (1, 5, 2 * lanes + 1)):
        yield graph_of(RunningSum(axis), tensor(unfixed(7), unfixed(length), dtype=dtype))
    for axis in (1, 3):
        yield graph_of(lambda x, a=axis: RunningSum(a)(conv(x, lanes + 1)), tensor(2, 3, 4, 5))


def gathers(lanes):
    def slices(x, indices, axis=0, batch_axes=0):
        return indexing.slices(x, axis, within(indices, x.shape[axis]), batch_axes).take(x)

    for length in (1, lanes - 1, lanes, lanes + 1, 3 * lanes + 2):
        yield graph_of(slices, tensor(5, unfixed(length)), tensor(unfixed(2), 3, dtype=INT64))
    for dtype in (np.uint8, np.int16, np.int64, np.bool_):
        yield graph_of(slices, tensor(5, lanes + 3, dtype=dtype), tensor(4, dtype=INT32))
    yield graph_of(slices, tensor(9, 700), tensor(90, dtype=INT32))
    for axis in range(4):
        x, indices = tensor(2, 3, 4, 5), tensor(2, 3, dtype=INT32)
        yield graph_of(lambda x, i, a=axis: slices(conv(x, lanes + 1), i, a, min(a, 1)), x, indices)
        yield graph_of(
            lambda x, i, a=axis: conv(indexing.elements(y := conv(x, 3), a, within(i, 2)).take(y), 2),
            x,
            tensor(2, 3, 3, 5, dtype=INT64),
        )
    for depth, batch_axes in ((1, 0), (3, 0), (2, 1)):
        yield graph_of(
            lambda x, i, b=batch_axes: indexing.coordinates(x, within(i, 3), b).take(x),
            tensor(3, 4, 5),
            tensor(3, 7, depth, dtype=INT64),
        )


def scatters(lanes):
    """There are more updates than places, so some meet."""
    for combine, dtype in itertools.product(("replace", "add", "mul", "max"), (np.float32, np.int64)):
        yield graph_of(
            lambda x, i, y, c=combine: indexing.coordinates(x, within(i, 3)).scatter(x, y, c),
            tensor(3, 4, unfixed(2 * lanes + 1), dtype=dtype),
            tensor(20, 2, dtype=INT64),
            tensor(20, unfixed(2 * lanes + 1), dtype=dtype),
        )
    for axis, combine in itertools.product((0, 1), ("replace", "add")):
        yield graph_of(
            lambda x, i, y, a=axis, c=combine: indexing.elements(x, a, within(i, 4)).scatter(
                x, Transpose((1, 0))(y), c
            ),
            tensor(91, 70),
            tensor(90, 69, dtype=INT32),
            tensor(69, 90),
        )
    yield graph_of(
        lambda x, i, y: indexing.coordinates(x, within(i, 2)).scatter(conv(x, lanes + 1), y),
        tensor(2, lanes + 1, 3, 5),
        tensor(3, 1, dtype=INT32),
        tensor(3, lanes + 1, 3, 5),
    )
