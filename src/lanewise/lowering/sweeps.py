"""Views of any rank and layout as the plain strided nests that elementwise and reduce kernels walk."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lanewise.graph.expression import IDENTITY, Expression, literal
from lanewise.graph.node import FLOAT
from lanewise.graph.operators.arithmetic import Reduce
from lanewise.graph.sizes import Varying, derived, fixed, round_up
from lanewise.kernels.elementwise import Elementwise
from lanewise.kernels.reduction import Reduction
from lanewise.kernels.strided import FEW_CHANNELS, Access
from lanewise.lowering.operations import Record, Sweep
from lanewise.lowering.packing import table_view
from lanewise.lowering.views import Address, View

_LEAST_RANK = 4  # shorter nests are padded to this, and share their code
_SHORT_RUN = 16  # floats: a cache line
_ENOUGH_ITEMS = 16  # to share out evenly between threads


class Axis(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # one for each view
    special: bool = False  # looked up or reduced


def _cuts(extent: int, blocks: Sequence[int], start: int = 0) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Runs of an axis that are regular in every view: the start, and (count, step) from the outside in."""
    if not blocks:
        yield start, [(extent, 1)]
        return
    block, *smaller = blocks
    whole, rest = extent // block, extent % block
    if fixed(whole) != 0:
        for _, inner in _cuts(block, smaller):
            yield start, [(whole, block), *inner]
    if fixed(rest) != 0:
        yield from _cuts(rest, smaller, start + whole * block)


def _nests(
    views: Sequence[View], lead: int, special: Sequence[int] = ()
) -> Iterator[tuple[list[Address], list[Axis]]]:
    """Nests that together cover the views, with their axes in the memory order of view `lead`."""
    runs = []
    for axis, extent in enumerate(views[lead].shape):
        blocks = sorted({view.block for view in views if view.blocked == axis}, reverse=True)
        roomy = all(view.padded if view.blocked == axis else not view.strides[axis] for view in views)
        if blocks and roomy and axis not in special:
            extent = round_up(extent, blocks[-1])
        runs.append(list(_cuts(extent, blocks)))
    for choice in itertools.product(*runs):
        axes = [
            Axis(count, tuple([view.step(axis, step) for view in views]), axis in special)
            for axis, (_, levels) in enumerate(choice)
            for count, step in levels
            if fixed(count) != 1 or (axis in special and len(levels) == 1)
        ]
        # A dynamic extent of one makes two strides equal; the dynamic stride is then the outer one.
        axes.sort(key=lambda axis: (-abs(axis.strides[lead]), fixed(axis.strides[lead]) is not None))
        starts = [(axis, start) for axis, (start, _) in enumerate(choice) if start]
        moved = [view._replace(offset=view.offset + sum([view.step(*at) for at in starts])) for view in views]
        yield [view.address for view in moved], _merged(axes)


def _merged(axes: list[Axis]) -> list[Axis]:
    merged = axes[:1]
    for axis in axes[1:]:
        outer = merged[-1]
        spans = [axis.extent * stride if stride else 0 for stride in axis.strides]
        pairs = zip(spans, outer.strides, strict=True)
        if outer.special == axis.special and all(
            (a == b and type(a) is type(b)) or a == b == 0 for a, b in pairs
        ):
            merged[-1] = axis._replace(extent=outer.extent * axis.extent)
        else:
            merged.append(axis)
    return merged


def _known(extent: int, size: int) -> int | None:
    """As little of an extent as the kernel needs to know."""
    return None if fixed(extent) is None else extent if extent <= size else 2 * size + extent % size


def _record(
    addresses: Sequence[Address], axes: Sequence[Axis], units: Sequence[int]
) -> tuple[Record, int, int]:
    """Also the extent and unit of the axis that calls share out. One with a unit of 0 cannot be."""
    items = [unit and int(axis.extent) // unit for axis, unit in zip(axes, units, strict=True)]
    split = max(range(len(axes)), key=lambda i: min(items[i], _ENOUGH_ITEMS))
    record: Record = [split, *[axis.extent for axis in axes]]
    for i, address in enumerate(addresses):
        record += address, *[axis.strides[i] for axis in axes]
    return record, int(axes[split].extent) if all(axis.extent for axis in axes) else 0, units[split]


def unit_stride(stride: int, *also: int | None) -> int | None:
    return stride if fixed(stride) is not None and stride in (0, 1, *also) else None


def elementwise(
    expression: Expression,
    target: View,
    sources: Sequence[View],
    lanes: int,
    lookup: tuple[int, Sequence[int]] | None = None,
    spare: int = 0,
) -> Iterator[Sweep]:
    """`lookup` is an axis, blocked in no view, and the source's index for each of the target's along it.

    `spare` zeros follow each run of adjacent elements in the target; such a run must fit in a vector.
    """
    views = [target, *[source.broadcast(target.shape) for source in sources]]
    unit = Axis(1, (0,) * len(views))
    # Dynamic axes merge at some sizes and not at others, which must not change the kernel.
    levels = len(target.shape) + len({(view.blocked, view.block) for view in views} - {(None, 1)})
    rank = max(_LEAST_RANK, levels if Varying in map(type, target.shape) else 0)
    for addresses, axes in _nests(views, 0, lookup[:1] if lookup else ()):
        if axes and axes[-1].special:
            axes.append(axes.pop(-2) if len(axes) > 1 else unit)
        axes = [unit] * (rank - len(axes)) + axes
        transposes = not lookup and _arrange_tile(axes)
        short = expression == IDENTITY and (fixed(axes[-1].extent) or math.inf) <= _SHORT_RUN
        tiled = transposes or (short and not lookup)
        if not transposes:  # dynamic strides can tie, so the order of their axes must not shape the kernel
            axes = [axis._replace(extent=derived(axis.extent, axis.strides[0])) for axis in axes]
        middle = tiled and not transposes and _arrange_runs(axes)
        rows, columns = axes[-2:]
        tile_rows = lanes if tiled else 1
        few = fixed(rows.extent) if transposes and rows.extent <= FEW_CHANNELS else None
        target_access, *accesses = [
            Access(
                view.dtype.name,
                unit_stride(columns.strides[i], few and few + (0 if i else spare)),
                unit_stride(rows.strides[i], fixed(columns.extent)) if tiled else None,
                0 if i else spare,
            )
            for i, view in enumerate(views)
        ]
        kernel = Elementwise(
            expression, target_access, tuple(accesses), len(axes), _known(columns.extent, lanes),
            _known(rows.extent, lanes) if tiled else None, tile_rows,
            next((i for i, axis in enumerate(axes) if axis.special), None), middle,
        )  # fmt: skip
        record, items, step = _record(addresses, axes, [*[1] * (len(axes) - 2), tile_rows, lanes])
        tables = [table_view(np.array(lookup[1], np.int32))] if lookup else []
        record += [table.address for table in tables]
        vectors = math.prod([int(axis.extent) for axis in axes]) / min(max(columns.extent, 1), lanes)
        yield Sweep(
            kernel,
            record,
            views + tables,
            items,
            step,
            vectors * (len(views) + expression_cycles(expression)),
        )


def _arrange_tile(axes: list[Axis]) -> bool:
    """If a source is contiguous along another axis than the target, puts those two axes last."""
    columns = axes[-1]
    across = [
        position
        for i, stride in enumerate(columns.strides)
        if unit_stride(stride) is None
        for position, axis in enumerate(axes[:-1])
        if i and fixed(axis.strides[i]) == 1
    ]
    if not across:
        return False
    rows = axes.pop(across[0])
    # Few interleaved channels must be a tile's rows. Otherwise the inner loop takes the shorter axis.
    shorter, longer = sorted((rows, columns), key=lambda axis: fixed(axis.extent) or math.inf)
    few = fixed(shorter.extent) is not None and shorter.extent <= FEW_CHANNELS
    axes[-1:] = (shorter, longer) if few else (longer, shorter)
    return True


def _arrange_runs(axes: list[Axis]) -> bool:
    """If short runs follow each other along different axes in source and target, puts those two next.

    Walking the two axes together uses up each cache line of both arrays while it is near.
    """
    for position, axis in enumerate(axes[:-1]):
        next_in_target = axis is axes[-2] and fixed(axis.strides[0]) is not None
        if fixed(axis.strides[1]) == axes[-1].extent and not next_in_target:
            pair = axes.pop(position), axes.pop(-2)
            axes[-1:-1] = sorted(pair, key=lambda axis: fixed(axis.extent) or math.inf)
            return True
    return False


@lru_cache(maxsize=256)
def expression_cycles(expression: Expression) -> float:
    """A rough cost per vector: half a cycle a function, and more for those that take a polynomial."""
    text = expression.text
    return text.count("(") / 2 + 6 * sum(
        map(text.count, ("sigmoid", "exp", "tanh", "erf", "log", "pow", "sqrt", "div"))
    )


def copy(
    target: View, source: View, lanes: int, lookup: tuple[int, Sequence[int]] | None = None
) -> Iterator[Sweep]:
    """Bit for bit, whatever the element type."""
    return elementwise(IDENTITY, _as_bits(target), [_as_bits(source.broadcast(target.shape))], lanes, lookup)


def copy_channels(target: View, source: View, spare: int, lanes: int) -> Iterator[Sweep]:
    """A copy that also writes zeros to the `spare` lanes after the target's last channel."""
    if not spare:
        yield from copy(target, source, lanes)
        return
    channels, start = target.shape[1], 0
    for unit in (*sorted({view.block for view in (target, source) if view.blocked}, reverse=True), lanes):
        start += (channels - 1 - start) // unit * unit
    if start:
        shape = (target.shape[0], start, *target.shape[2:])
        yield from copy(target._replace(shape=shape), source._replace(shape=shape), lanes)
    target, source = (view.within_block(start, channels - start) for view in (target, source))
    yield from elementwise(IDENTITY, target, [source], lanes, spare=spare)


def zeros(target: View, lanes: int) -> Iterator[Sweep]:
    return elementwise(literal(0), target, [], lanes)


def _as_bits(view: View) -> View:
    """Elements as a type that passes through float32 lanes unchanged."""
    size = view.dtype.itemsize
    if size <= FLOAT.itemsize:
        return view._replace(dtype=FLOAT if size == FLOAT.itemsize else np.dtype(f"u{size}"))
    words = size // FLOAT.itemsize
    strides = (*[stride * words for stride in view.strides], 1)
    return View(view.buffer, (*view.shape, words), strides, FLOAT, view.offset * words)


def reduction(op: Reduce, target: View, source: View, lanes: int) -> Iterator[Sweep]:
    """The source may be blocked along a reduced axis only if that is whole blocks and no index is wanted."""
    views = [target.broadcast(source.shape), source]
    views[0] = views[0]._replace(
        strides=tuple([0 if i in op.axes else s for i, s in enumerate(views[0].strides)])
    )
    unit = Axis(1, (0, 0))
    for addresses, axes in _nests(views, 1, op.axes):
        kept, reduced = [a for a in axes if not a.special], [a for a in axes if a.special] or [unit]
        long_run = fixed(reduced[-1].extent) is None or reduced[-1].extent >= lanes or not kept
        across = not op.finds_index and fixed(reduced[-1].strides[1]) == 1 and long_run
        columns = reduced.pop() if across else kept.pop() if kept else unit
        kept = [unit] * (2 - len(kept)) + kept
        accesses = [Access(view.dtype.name, unit_stride(columns.strides[i])) for i, view in enumerate(views)]
        kernel = Reduction(
            Reduce(op.kind, ()),
            accesses[0],
            accesses[1],
            len(kept),
            len(reduced),
            _known(columns.extent, lanes),
            across,
        )
        units = [*[1] * len(kept), *[0] * len(reduced), 0 if across else lanes]
        record, items, step = _record(addresses, [*kept, *reduced, columns], units)
        vectors = math.prod([int(axis.extent) for axis in axes]) / min(max(columns.extent, 1), lanes)
        yield Sweep(kernel, record, [target, source], items, step, vectors * 1.5)
