"""Operators that move elements of any type to places that shapes alone decide."""

import numpy as np

from tests.mixed.builder import FLOAT, NUMBERS, TYPES
from tests.mixed.graph import need


def transpose(g):
    x = g.pick(ranks=range(2, 6))
    last_two = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    after_batch = [0, *g.rng.sample(range(1, x.rank), x.rank - 1)]
    return g.transpose(x, g.one_of(last_two, after_batch, g.rng.sample(range(x.rank), x.rank)))


def reshape(g):
    """Joins two axes, divides one, or adds one."""
    x = g.pick()
    axis, factor = g.axis(x), g.one_of(1, 2, 2, 3, 4)
    if x.shape[axis] and x.shape[axis] % factor == 0 and g.chance(0.6):
        parts, end = g.rng.sample([factor, x.shape[axis] // factor], 2), axis + 1
    else:
        parts, end = [-1], axis + 2
    shape = [*x.shape[:axis], *parts, *x.shape[end:]]
    if shape.count(None) + shape.count(-1) <= 1 and g.chance(0.8):
        return g.reshape(x, [-1 if n is None else n for n in shape])
    pieces = [g.extent_of(x, i) for i in range(axis)] + [g.ints(parts)]
    return g.reshape(x, g.concat(pieces + [g.extent_of(x, i) for i in range(end, x.rank)], 0))


def flatten(g):
    return g.reshape(g.pick(), [-1])


def unsqueeze(g):
    x = g.pick(ranks=range(5))
    return g.either("Unsqueeze", "EXPAND_DIMS", x, g.ints([g.rng.randint(0, x.rank)]))


def squeeze(g):
    x = g.pick(where=lambda x: 1 in x.shape)
    axes = [x.shape.index(1)]
    if g.is_onnx:
        return g.add("Squeeze", x, g.ints(axes))
    return g.add("SQUEEZE", x, options="Squeeze", squeezeDims=axes)


def strided_slice(g):
    x = g.pick()
    axis, step = g.axis(x), g.one_of(1, 1, 1, 2, 3, -1, -2)
    half = max(x.least(axis) // 2, 1)
    forwards = (0, half), (half, 999), (1, 999), (0, -1), (0, 999), (-half, 999)
    start, end = g.rng.choice(forwards if step > 0 else ((-1, -999), (-1, 0)))
    need(max(len(range(n)[start:end:step]) for n in x.extents(axis)))
    if g.is_onnx:
        return g.add("Slice", x, *[g.ints([n]) for n in (start, end, axis, step)])
    others = (1 << x.rank) - 1 - (1 << axis)
    lists = [g.ints([n if i == axis else 1 for i in range(x.rank)]) for n in (start, end, step)]
    return g.add("STRIDED_SLICE", x, *lists, options="StridedSlice", beginMask=others, endMask=others)


def concat(g):
    x = g.pick()
    axis, parts = g.axis(x), [x]
    for _ in range(g.one_of(1, 1, 2)):
        extents = g.one_of(x.extents(axis), [g.one_of(1, 3, 8)] * g.calls)
        shapes = [(*s[:axis], n, *s[axis + 1 :]) for s, n in zip(x.shapes, extents, strict=True)]
        parts.append(g.operand(shapes, x.dtype, x.grid))
    need(g.is_onnx or all(part.grid == x.grid for part in parts))
    g.rng.shuffle(parts)
    return g.concat(parts, axis)


def split(g):
    x = g.pick()
    axis = g.axis(x)
    extent = x.shape[axis]
    need(extent and extent > 1)
    first = g.one_of(extent // 2, g.rng.randrange(1, extent))
    sizes = g.ints([first, extent - first])
    if g.is_onnx:
        return g.add("Split", x, sizes, axis=axis, outputs=2)
    return g.add("SPLIT_V", x, sizes, g.ints(axis), options="SplitV", numSplits=2, outputs=2)


def stack(g):
    x = g.pick(ranks=range(5))
    parts, axis = [x, g.operand(x.shapes, x.dtype, x.grid)], g.rng.randint(0, x.rank)
    if g.is_onnx:
        return g.concat([g.add("Unsqueeze", part, g.ints([axis])) for part in parts], axis)
    need(parts[1].grid == x.grid)
    return g.add("PACK", *parts, options="Pack", valuesCount=2, axis=axis)


def triangle(g):
    return g.either("Trilu", None, g.pick(NUMBERS, range(2, 6)), g.ints(g.one_of(0, 1)), upper=g.one_of(0, 1))


def pad(g):
    x = g.pick(ranks=range(1, 5))
    widths = np.array([g.one_of((0, 0), (0, 0), (0, 0), (1, 1), (0, 1), (2, 1)) for _ in range(x.rank)])
    mode = g.one_of("constant", "constant", "reflect", "edge")
    need(mode == "constant" or all(x.least(axis) > widths[axis].max() for axis in range(x.rank)))
    if g.is_onnx:
        value = np.ones((), x.dtype) if mode == "constant" and g.chance(0.3) else None
        return g.add("Pad", x, g.ints(widths.T.ravel()), value, mode=mode)
    if mode == "constant":
        return g.add("PAD", x, g.ints(widths))
    return g.add("MIRROR_PAD", x, g.ints(widths), options="MirrorPad", mode=int(mode == "edge"))


def expand(g):
    x = g.pick(where=lambda x: 1 in x.shapes[0])
    factors = [g.one_of(1, 2, 3, 4) if set(x.extents(i)) == {1} else 1 for i in range(x.rank)]
    if g.is_onnx:
        return g.add("Expand", x, g.ints([2] * g.chance(0.15) + factors))
    return g.add("BROADCAST_TO", x, g.arithmetic("Mul", g.shape_of(x), g.ints(factors)))


def expand_like(g):
    """To the shape of another tensor."""
    like = g.pick()
    kept = [g.chance(0.5) for _ in range(like.rank)]
    shapes = [tuple(n if keep else 1 for n, keep in zip(s, kept, strict=True)) for s in like.shapes]
    x = g.operand(shapes, g.one_of(FLOAT, *TYPES))
    return g.either("Expand", "BROADCAST_TO", x, g.shape_of(like))


def tile(g):
    x = g.pick()
    return g.either("Tile", "TILE", x, g.ints([g.one_of(1, 1, 1, 2, 3) for _ in range(x.rank)]))


def depth_to_space(g):
    x = g.pick(ranks=[4], where=lambda x: (x.shape[g.format.CHANNEL_AXIS] or 1) % 4 == 0)
    if g.is_onnx:
        return g.add("DepthToSpace", x, blocksize=2, mode=g.one_of("DCR", "CRD"))
    return g.add("DEPTH_TO_SPACE", x, options="DepthToSpace", blockSize=2)


def space_to_depth(g):
    x = g.pick(ranks=[4])
    need(all(n % 2 == 0 for axis in g.format.SPATIAL_AXES for n in x.extents(axis)))
    if g.is_onnx:
        return g.add("SpaceToDepth", x, blocksize=2)
    return g.add("SPACE_TO_DEPTH", x, options="SpaceToDepth", blockSize=2)


RULES = (
    *[transpose] * 4,
    *[reshape, strided_slice, concat, expand] * 2,
    *[flatten, unsqueeze, squeeze, split, stack, triangle, pad, expand_like, tile],
    *[depth_to_space, space_to_depth],
)
