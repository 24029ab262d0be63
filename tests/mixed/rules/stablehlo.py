"""The StableHLO operators that converters write."""

import math

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import BOOL, FLOAT, NUMBERS
from tests.mixed.graph import Graph, Node, Sample, need
from tests.support.stablehlo import drawn_padding, drawn_slices, drawn_window

_NEUTRAL = {"STABLEHLO_ADD": 0, "STABLEHLO_MAXIMUM": -np.inf, "STABLEHLO_MINIMUM": np.inf}


def _data(g, dtypes):
    """A tensor, and the least of each of its extents. LiteRT's kernels may crash on an empty one."""
    need(not g.is_onnx and not g.depth)
    x = g.pick(dtypes, where=lambda x: all(map(all, x.shapes)))
    return x, [x.least(axis) for axis in range(x.rank)]


def _body(g, kind, dtype):
    """With no operator, it gives its second argument."""
    old, new, result = [g.tensor([Sample(np.zeros((), dtype))] * g.calls, dtype) for _ in range(3)]
    return (
        Graph([old, new], [Node(kind, [old, new], [result], {})], [result])
        if kind
        else Graph([old, new], [], [new])
    )


def _bound(kind, count):
    """Of so many elements of the operands, combined."""

    def bound(result, *operands):
        if kind != "STABLEHLO_ADD":
            return bounds.moved(result, *operands)
        terms = [x for x in operands if x.array.dtype == result.dtype]
        joined = Sample(np.concatenate([x.array.ravel() for x in terms]), bounds.moved(result, *terms))
        return bounds.summed(lambda shape: count)(result, joined)

    return bound


def reduce_window(g):
    x, shape = _data(g, [*NUMBERS, BOOL])
    kind = g.one_of("LOGICAL_AND", "LOGICAL_OR") if x.dtype == BOOL else g.rng.choice(list(_NEUTRAL))
    fields = drawn_window(g.rng, shape) | {"bodySubgraphIndex": _body(g, kind, x.dtype)}
    is_neutral = x.dtype == FLOAT and g.chance(0.7)
    initial = np.float32(_NEUTRAL[kind]) if is_neutral else g.operand([()] * g.calls, x.dtype)
    bound = _bound(kind, 1 + math.prod(fields["windowDimensions"]))
    return g.add(
        "STABLEHLO_REDUCE_WINDOW", x, initial, bound=bound, options="StablehloReduceWindow", **fields
    )


def pad(g):
    x, shape = _data(g, [*NUMBERS, BOOL])
    fill = g.operand([()] * g.calls, x.dtype)
    return g.add("STABLEHLO_PAD", x, fill, options="StablehloPad", **drawn_padding(g.rng, shape))


def _indices(g, slices):
    """Stored, or moved a little by an input."""
    indices = g.ints(slices.indices)
    if g.chance(0.3):
        return indices
    shifts = g.add("SIGN", g.input([slices.indices.shape] * g.calls, indices.dtype))
    return g.arithmetic("Add", shifts, indices)


def scatter(g):
    x, shape = _data(g, NUMBERS)
    slices, kind = drawn_slices(g.rng, shape), g.one_of(None, None, *_NEUTRAL)
    fields = slices.scatter_fields | {"updateComputationSubgraphIndex": _body(g, kind, x.dtype)}
    operands = x, _indices(g, slices), g.operand([tuple(slices.shape)] * g.calls, x.dtype)
    bound = _bound(kind, 1 + slices.indices.size)
    return g.add("STABLEHLO_SCATTER", *operands, bound=bound, options="StablehloScatter", **fields)


def gather(g):
    x, shape = _data(g, [*NUMBERS, BOOL])
    slices = drawn_slices(g.rng, shape)
    return g.add(
        "STABLEHLO_GATHER", x, _indices(g, slices), options="StablehloGather", **slices.gather_fields
    )


RULES = (reduce_window, reduce_window, pad, scatter, gather)
