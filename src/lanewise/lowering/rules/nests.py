"""Views of any rank and layout as plain strided loop nests, and the order of their loops."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.kernels.arguments import Address
from lanewise.kernels.support.strided import FEW_CHANNELS
from lanewise.lowering.views import View, magnitude
from lanewise.shapes.sizes import Dim, Shape, always_equal, fixed, round_up


class Axis(NamedTuple):
    extent: Dim
    strides: Shape  # one for each view
    special: bool = False  # looked up or reduced


class LoopNest(NamedTuple):
    addresses: list[Address[Dim]]  # one for each view
    axes: list[Axis]


class _Level(NamedTuple):
    """One loop over an axis: so many trips of so many indices."""

    extent: Dim
    stride: int


def _regular_runs(extent: Dim, blocks: Sequence[int], start: Dim = 0) -> Iterator[tuple[Dim, list[_Level]]]:
    """An axis as whole blocks and a rest: where each run starts, and its loops from the outside in."""
    if not blocks:
        yield start, [_Level(extent, 1)]
        return
    block, *smaller = blocks
    whole, rest = extent // block, extent % block
    if fixed(whole) != 0:
        for _, inner in _regular_runs(block, smaller):
            yield start, [_Level(whole, block), *inner]
    if fixed(rest) != 0:
        yield from _regular_runs(rest, smaller, start + whole * block)


def nests(views: Sequence[View], lead: int, special: Sequence[int] = ()) -> Iterator[LoopNest]:
    """Nests that together cover the views, with their axes in the memory order of view `lead`."""
    runs = []
    for axis, extent in enumerate(views[lead].shape):
        blocks = sorted({view.block for view in views if view.blocked == axis}, reverse=True)
        has_room = (view.padded if view.blocked == axis else not view.strides[axis] for view in views)
        if blocks and all(has_room) and axis not in special:
            extent = round_up(extent, blocks[-1])
        runs.append(list(_regular_runs(extent, blocks)))
    for choice in itertools.product(*runs):
        axes = [
            Axis(count, tuple([view.step(axis, stride) for view in views]), axis in special)
            for axis, (_, levels) in enumerate(choice)
            for count, stride in levels
            if fixed(count) != 1 or (axis in special and len(levels) == 1)
        ]
        # A dynamic extent of one makes two strides equal; the dynamic stride is then the outer one.
        axes.sort(key=lambda axis: (-magnitude(axis.strides[lead]), fixed(axis.strides[lead]) is not None))
        starts = [(axis, start) for axis, (start, _) in enumerate(choice) if fixed(start) != 0]
        moved = [view._replace(offset=view.offset + sum([view.step(*at) for at in starts])) for view in views]
        yield LoopNest([view.address for view in moved], _merged(axes))


def _merged(axes: list[Axis]) -> list[Axis]:
    merged = axes[:1]
    for axis in axes[1:]:
        if _follows_on(merged[-1], axis):
            merged[-1] = axis._replace(extent=merged[-1].extent * axis.extent)
        else:
            merged.append(axis)
    return merged


def _follows_on(outer: Axis, inner: Axis) -> bool:
    """Whether two loops are one, at every size: a dynamic stride does not match a fixed one by chance."""
    for outer_stride, stride in zip(outer.strides, inner.strides, strict=True):
        if not always_equal(inner.extent * stride if fixed(stride) != 0 else 0, outer_stride):
            return False
    return outer.special == inner.special


def unit_stride(stride: Dim, *also: int | None) -> int | None:
    """The stride if kernels have special code for it: 0, 1 or one of `also`."""
    return fixed(stride) if fixed(stride) in (0, 1, *also) else None


def _shortest_first(*axes: Axis) -> list[Axis]:
    return sorted(axes, key=lambda axis: fixed(axis.extent) or math.inf)


def arranged_to_transpose(axes: Sequence[Axis]) -> list[Axis] | None:
    """If an input is contiguous along another axis than the output, the axes with those two last."""
    *outer, columns = axes
    across = [
        position
        for view, stride in enumerate(columns.strides)
        if view and unit_stride(stride) is None
        for position, axis in enumerate(outer)
        if fixed(axis.strides[view]) == 1
    ]
    if not across:
        return None
    shorter, longer = _shortest_first(outer.pop(across[0]), columns)
    # Few interleaved channels must be a tile's rows. Otherwise the inner loop takes the shorter axis.
    few = fixed(shorter.extent) is not None and shorter.extent <= FEW_CHANNELS
    return [*outer, shorter, longer] if few else [*outer, longer, shorter]


def arranged_by_runs(axes: Sequence[Axis]) -> list[Axis] | None:
    """If short runs follow each other along different axes in input and output, the axes with those two next.

    Walking the two axes together uses up each cache line of both arrays while it is near.
    """
    *outer, run = axes
    for position, axis in enumerate(outer):
        next_in_output = position == len(outer) - 1 and fixed(axis.strides[0]) is not None
        if fixed(axis.strides[1]) == run.extent and not next_in_output:
            pair = _shortest_first(outer.pop(position), outer.pop())
            return [*outer, *pair, run]
    return None
