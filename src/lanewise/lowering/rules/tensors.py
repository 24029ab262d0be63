"""The kernel calls of operators on tensors of any rank."""

import itertools
import math
from collections.abc import Iterator

from lanewise.graph.node import FLOAT
from lanewise.graph.operators.arithmetic import Map, Reduce, RunningSum
from lanewise.graph.operators.fused import Pick
from lanewise.graph.operators.movement import Concat, Gather, Pad, Slice
from lanewise.graph.operators.rowwise import Normalise, Softmax
from lanewise.lowering.calls import KernelCall
from lanewise.lowering.emptiness import nothing_to_copy
from lanewise.lowering.layouts.joins import pad_sections
from lanewise.lowering.rules import images, sweeps
from lanewise.lowering.rules.stages import Destination, PlacedNode
from lanewise.lowering.views import View, blocked_view, plain_view
from lanewise.shapes.sizes import fixed, specialise

_FEW_TOTALS = 8  # vectors
_LARGE_REDUCTION = 1 << 16  # elements
_LONG_ROW = 24  # vectors
_TYPICAL_EXTENT = 256


def copy(output: View, input: View, lanes: int) -> Iterator[KernelCall]:
    if nothing_to_copy(output.shape) or output.same_place(input):
        return
    if stage := images.repack(output, input, lanes):
        yield stage
    else:
        yield from sweeps.copy(output, input, lanes)


def elementwise(placed: PlacedNode, op: Map) -> Iterator[KernelCall]:
    views, lanes = placed.views, placed.target.lanes
    if views.as_images:
        yield images.pixelwise(
            views.inputs[0], Destination(views.output, op.expression, views.operands), lanes
        )
    else:
        yield from sweeps.elementwise(op.expression, views.output, views.inputs, lanes)


def reduction(placed: PlacedNode, op: Reduce) -> Iterator[KernelCall]:
    (input,), output, lanes = placed.views.inputs, placed.views.output, placed.target.lanes
    if 0 in input.shape:
        return sweeps.fill(output, op.identity(output.dtype), lanes)
    if (axis := _first_to_reduce(op, input, lanes)) is None:
        return sweeps.reduction(op, output, input, lanes)
    shape = (*input.shape[:axis], 1, *input.shape[axis + 1 :])
    partial = plain_view(shape) if input.blocked is None else blocked_view(shape, input.blocked, input.block)
    first = sweeps.reduction(Reduce(op.kind, (axis,)), partial, input, lanes)
    return itertools.chain(first, sweeps.reduction(op, output, partial, lanes))


def _first_to_reduce(op: Reduce, input: View, lanes: int) -> int | None:
    """Threads never share a total. So a large tensor with few totals is first reduced along one axis.

    That must leave little for the second step, at every size.
    """
    axes = [axis for axis in sorted(op.axes) if fixed(input.shape[axis]) != 1]
    if op.kind not in ("sum", "min", "max") or input.dtype != FLOAT or len(axes) < 2:
        return None
    totals = math.prod([fixed(n) or 1 for axis, n in enumerate(input.shape) if axis not in op.axes])
    size = totals * math.prod([fixed(input.shape[axis]) or _TYPICAL_EXTENT for axis in axes])
    *others, last = [axis for axis in axes if axis != input.blocked]
    leaves_channels = input.blocked in axes and not others
    loads = (fixed(input.shape[last]) or 0) // (lanes if fixed(input.strides[last]) == 1 else 1)
    fills_vectors = input.blocked is not None or fixed(input.strides[last]) == 1
    pays = leaves_channels or (fills_vectors and loads >= _LONG_ROW)
    return last if pays and totals <= _FEW_TOTALS * lanes and size >= _LARGE_REDUCTION else None


def running_sum(placed: PlacedNode, op: RunningSum) -> Iterator[KernelCall]:
    return sweeps.running_sum(op, placed.views.output, placed.views.inputs[0], placed.target.lanes)


def rowwise(placed: PlacedNode, op: Softmax | Normalise) -> Iterator[KernelCall]:
    return sweeps.rowwise(op, placed.views.output, placed.views.inputs[0], placed.target.lanes)


def gather(placed: PlacedNode, op: Gather) -> Iterator[KernelCall]:
    (input,), output = placed.views.inputs, placed.views.output
    lookup = sweeps.Lookup(op.axis, op.indices)
    return sweeps.copy(output, input._replace(shape=output.shape), placed.target.lanes, lookup)


def slice_(placed: PlacedNode, op: Slice) -> Iterator[KernelCall]:
    if placed.views.as_images:
        start, count, step = specialise((op.start, op.count, op.step))
        yield _selection(placed, [Pick(0, start + i * step) for i in range(count)])


def concat(placed: PlacedNode, op: Concat) -> Iterator[KernelCall]:
    if placed.views.as_images:
        inputs = enumerate(placed.node.inputs)
        yield _selection(
            placed, [Pick(i, channel) for i, x in inputs for channel in range(specialise(x.shape[1]))]
        )


def pad(placed: PlacedNode, op: Pad) -> Iterator[KernelCall]:
    if placed.views.as_images:
        before, after = specialise(op.widths[1])
        channels = range(specialise(placed.node.inputs[0].shape[1]))
        yield _selection(placed, [*[None] * before, *[Pick(0, c) for c in channels], *[None] * after])
        return
    for border in pad_sections(placed.node, op, placed.views.output)[1:]:
        assert border is not None
        if 0 not in map(fixed, border.shape):
            yield from sweeps.fill(border, op.fill, placed.target.lanes)


def _selection(placed: PlacedNode, picks: list[Pick | None]) -> KernelCall:
    return images.selection(placed.views.inputs, placed.destination, picks, placed.target.lanes)
