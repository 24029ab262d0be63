"""The kernel calls of operators on tensors of any rank."""

from collections.abc import Iterator

from lanewise.graph.operators.arithmetic import Map, Reduce, RunningSum
from lanewise.graph.operators.fused import Pick
from lanewise.graph.operators.movement import Concat, Gather, Pad, Slice
from lanewise.graph.operators.rowwise import Normalise, Softmax
from lanewise.lowering.calls import KernelCall
from lanewise.lowering.emptiness import nothing_to_copy
from lanewise.lowering.layouts.joins import pad_sections
from lanewise.lowering.rules import images, sweeps
from lanewise.lowering.rules.stages import Destination, PlacedNode
from lanewise.lowering.views import View
from lanewise.shapes.sizes import fixed, specialise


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
    return sweeps.reduction(op, output, input, lanes)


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
