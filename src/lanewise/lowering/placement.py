"""Finds the tensors that can be computed straight into an output, a join or a padded frame."""

from collections.abc import Iterator, Sequence

from lanewise.graph.node import FLOAT, Graph, Node
from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce
from lanewise.graph.operators.movement import Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool, Resample
from lanewise.graph.sizes import fixed, kept_axis, same_shape
from lanewise.lowering.views import View, blocked_view, plain_view
from lanewise.passes.operators import MOST_PICKS, Fused, Select
from lanewise.passes.rewriting import count_readers


def place(graph: Graph, order: Sequence[Node], outputs: Sequence[View], lanes: int) -> dict[Node, View]:
    """Where nodes should put their result. Every Concat and Pad has a place; others may ignore theirs."""
    blocked: dict[Node, int | None] = {}
    for node in order:
        blocked[node] = _blocked_axis(node, blocked, lanes) if node.dtype == FLOAT else None
    readers = count_readers(graph, order)
    places = dict(zip(reversed(graph.outputs), reversed(outputs), strict=True))
    for node in reversed(order):
        op, axis, view = node.op, blocked[node], places.get(node)
        if 0 in node.shape:
            continue
        if isinstance(op, Concat | Pad):
            if view is None or (view.blocked is not None and view.blocked != axis):
                view = (
                    plain_view(node.shape, node.dtype)
                    if axis is None
                    else blocked_view(node.shape, axis, lanes)
                )
            places[node] = view
        elif (
            view is None
            and isinstance(op, Reshape)
            and axis is None
            and blocked.get(node.inputs[0]) is not None
        ):
            view = plain_view(node.shape, node.dtype)
        for source, part in parts(node, view) if view else ():
            # Other readers would rather have the blocked layout.
            if part and (readers[source] == 1 or part.blocked == blocked.get(source)):
                places.setdefault(source, part)
    return places


def parts(node: Node, view: View) -> Iterator[tuple[Node, View | None]]:
    """Each input of a node that only moves data, and its place within the node's `view` if it has one."""
    op, first = node.op, node.inputs[0]
    if isinstance(op, Transpose):
        yield first, view.transposed(op.inverse().order)
    elif isinstance(op, Reshape):
        yield first, view.reshaped(first.shape)
    elif isinstance(op, Concat):
        start = 0
        for source in node.inputs:
            yield source, section(view, op.axis, start, source.shape[op.axis])
            start += source.shape[op.axis]
    elif isinstance(op, Pad):
        inner: View | None = view
        for axis, (before, _) in enumerate(op.widths):
            inner = inner and section(inner, axis, before, first.shape[axis])
        yield first, inner


def section(view: View, axis: int, start: int, count: int) -> View | None:
    """A slice to write to: the lanes after it may belong to another."""
    part = view.sliced(axis, start, count)
    ends_early = axis == view.blocked and start + count < view.shape[axis] and count % view.block
    return part._replace(padded=False) if part and ends_early else part


def selects_channels(node: Node, axis: int | None) -> bool:
    """Whether the channel selection kernel can move the data of a node whose `axis` is blocked."""
    if (axis, node.rank, node.dtype) != (1, 4, FLOAT) or fixed(node.shape[1]) is None:
        return False
    if node.shape[1] > MOST_PICKS:
        return False
    if isinstance(node.op, Pad):
        widths = node.op.widths
        return (
            node.op.fill == 0 and not any(widths[0] + widths[2] + widths[3]) and 0 not in node.inputs[0].shape
        )
    return all(0 not in source.shape for source in node.inputs)


def _blocked_axis(node: Node, blocked: dict[Node, int | None], lanes: int) -> int | None:
    """The axis that will be blocked if the node is left to choose."""
    op = node.op
    if isinstance(op, Conv | ConvTranspose | Pool | Resample | Select | Fused):
        return 1
    if isinstance(op, MatMul):
        return None
    candidates = (
        [x for x in node.inputs if same_shape(x.shape, node.shape)] if isinstance(op, Map) else node.inputs
    )
    axis = next((blocked[x] for x in candidates if blocked.get(x) is not None), None)
    if axis is None:
        return None
    if isinstance(op, Transpose):
        return op.order.index(axis)
    if isinstance(op, Reshape):
        return kept_axis(node.inputs[0].shape, axis, node.shape)
    if isinstance(op, Reduce):
        return None if axis in op.axes else axis
    cuts: list[int] = []
    if isinstance(op, Concat) and op.axis == axis:
        cuts = [x.shape[axis] for x in node.inputs[:-1]]
    elif isinstance(op, Pad) and any(op.widths[axis]):
        cuts = [op.widths[axis][0], node.inputs[0].shape[axis]]
    elif isinstance(op, Slice | Gather) and op.axis == axis:
        cuts = [op.start] if isinstance(op, Slice) and op.step == 1 else [1]
    aligned = all(fixed(cut) is not None and cut % lanes == 0 for cut in cuts)
    return axis if aligned or selects_channels(node, axis) else None
