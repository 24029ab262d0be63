"""Reductions under a window that slides along any axes, and padding between the elements."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Literal

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.expression import X, Y
from lanewise.graph.limits import check_shape, check_window_size
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Broadcast, Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import Pool
from lanewise.graph.window import Window, WindowAxis
from lanewise.importers.compositions.decompositions import arithmetic, compare, extreme, scalar
from lanewise.importers.compositions.shaping import pad_with, unsqueeze
from lanewise.importers.dtypes import BOOL
from lanewise.shapes.sizes import Dim, fixed, larger, smaller

WindowFunction = Literal["sum", "prod", "max", "min"]
_NEGATE = Map(-X)


def combined(kind: WindowFunction, a: Node, b: Node) -> Node:
    """Element by element. For booleans, a sum is an "or" and a product is an "and"."""
    if a.dtype == b.dtype == BOOL:
        return compare("or" if kind in ("sum", "max") else "and", a, b)
    if kind == "sum":
        return arithmetic(X + Y, np.add, a, b)
    return arithmetic(X * Y, np.multiply, a, b) if kind == "prod" else extreme(kind, a, b)


def spaced(x: Node, gaps: Sequence[Dim], widths: Sequence[tuple[Dim, Dim]], fill: Node) -> Node:
    """With so many cells of `fill` between neighbours, and then around them. A negative width crops."""
    if not len(gaps) == len(widths) == x.rank or any(gap < 0 for gap in gaps):
        raise ModelError(f"cannot pad shape {x.shape} by {tuple(widths)}, with gaps of {tuple(gaps)}")
    widths = list(widths)
    for axis, gap in enumerate(gaps):
        if fixed(gap) != 0 and fixed(x.shape[axis]) not in (0, 1):
            extent, (before, after) = x.shape[axis] * (gap + 1), widths[axis]
            behind_each = [(0, gap if i == axis + 1 else 0) for i in range(x.rank + 1)]
            shape = (*x.shape[:axis], extent, *x.shape[axis + 1 :])
            check_shape(shape, x.dtype.itemsize)
            x = Reshape(shape)(pad_with(unsqueeze(x, [axis + 1]), behind_each, fill))
            widths[axis] = before, after - smaller(gap, extent)
    if all(fixed(width) == 0 for pair in widths for width in pair):
        return x
    uncropped = [
        n + larger(before, 0) + larger(after, 0) for n, (before, after) in zip(x.shape, widths, strict=True)
    ]
    check_shape(uncropped, x.dtype.itemsize)
    return pad_with(x, widths, fill)


def reduce_windows(
    kind: WindowFunction, x: Node, initial: Node, axes: Sequence[WindowAxis], gaps: Sequence[Dim]
) -> Node:
    """Each result starts from the scalar `initial`, which also fills the gaps and the padding."""
    for axis in axes:
        axis.check()
        check_window_size("stride", max(axis.stride, axis.dilation))
    is_neutral = x.dtype == FLOAT and scalar(initial) == Reduce(kind, ()).identity()
    is_pool = x.dtype == FLOAT and kind != "prod"
    # A pool skips its padding, which is right unless each cell of that would add to a sum.
    skips_padding = is_pool and (is_neutral or kind != "sum")
    skipped = [(larger(a.before, 0), larger(a.after, 0)) if skips_padding else (0, 0) for a in axes]
    if any(min(a.before, a.after) < 0 < max(a.before, a.after) for a in axes):  # it may crop the other side's
        skipped = [(0, 0)] * len(axes)
    widths = [(a.before - before, a.after - after) for a, (before, after) in zip(axes, skipped, strict=True)]
    x = spaced(x, gaps, widths, initial)
    axes = [a._replace(before=before, after=after) for a, (before, after) in zip(axes, skipped, strict=True)]

    spare = [n + a.before + a.after - a.span for n, a in zip(x.shape, axes, strict=True)]
    shape = tuple([larger(cells // a.stride + 1, 0) for cells, a in zip(spare, axes, strict=True)])
    if 0 in shape or 0 in x.shape:
        return Broadcast(shape)(initial)
    sliding = {i: a for i, a in enumerate(axes) if a._replace(dilation=1) != WindowAxis()}
    if is_pool:
        x = _NEGATE(_pooled("max", _NEGATE(x), sliding)) if kind == "min" else _pooled(kind, x, sliding)
    else:
        for position, axis in sliding.items():
            x = _by_doubling(kind, x, position, axis)
    return x if is_neutral else combined(kind, x, initial)


def _pooled(kind: WindowFunction, x: Node, sliding: dict[int, WindowAxis]) -> Node:
    """Two axes at a time are the rows and columns of images, whose channels are the last other axis."""
    waiting = list(sliding)
    while waiting:
        waiting, plane = waiting[:-2], waiting[-2:]
        windows = {axis: sliding[axis] for axis in plane}
        others = [axis for axis in range(x.rank) if axis not in plane]
        if len(plane) == 1 and len(others) > 2:  # an image stays one
            plane = sorted([*plane, others.pop(-2)])
        order = Transpose((*others, *plane))
        outer = [x.shape[axis] for axis in others]
        pixels = (*[x.shape[axis] for axis in plane], 1)[:2]
        image = order(x)
        is_image = len(others) == len(plane) == 2
        if not is_image:
            image = Reshape((math.prod(outer[:-1]), math.prod(outer[-1:]), *pixels))(image)
        window = Window(*[windows.get(axis, WindowAxis()) for axis in plane])
        image = Pool("sum" if kind == "sum" else "max", window)(image)
        x = order.inverse()(image if is_image else Reshape((*outer, *image.shape[2:][: len(plane)]))(image))
    return x


def _by_doubling(kind: WindowFunction, x: Node, position: int, axis: WindowAxis) -> Node:
    """Runs of 1, 2, 4 and more taps are each made from two shorter ones. A window is a few such runs."""
    count, runs, covered = axis.outputs(x.shape[position]), [], 0
    for bit in range(axis.taps.bit_length()):
        if bit:
            shift = axis.dilation << (bit - 1)
            length = x.shape[position] - shift
            x = combined(kind, Slice(position, 0, length)(x), Slice(position, shift, length)(x))
        if axis.taps & (1 << bit):
            runs.append(Slice(position, covered * axis.dilation, count, axis.stride)(x))
            covered += 1 << bit
    return reduce(partial(combined, kind), runs)
