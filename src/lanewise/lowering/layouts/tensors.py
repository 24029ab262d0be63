"""The layouts of operators on tensors of any rank."""

from collections.abc import Container
from dataclasses import replace

from lanewise.graph.node import Operator
from lanewise.graph.operators.arithmetic import Map, Reduce, RunningSum
from lanewise.graph.operators.indexing import Scatter, Take
from lanewise.graph.operators.movement import Broadcast, Gather, Reshape, Slice, Transpose
from lanewise.graph.operators.rowwise import Rowwise
from lanewise.graph.operators.spatial import PIXEL_TYPES
from lanewise.lowering.images import has_vectors
from lanewise.lowering.layouts.images import can_select, image
from lanewise.lowering.layouts.site import NodeViews, Site
from lanewise.lowering.views import View, dense_strides, plain_view
from lanewise.shapes.matching import same_shape
from lanewise.shapes.sizes import fixed


def elementwise(site: Site, op: Map) -> NodeViews:
    node, first = site.node, site.node.inputs[0]
    whole = [site.view(x) for x in node.inputs if same_shape(x.shape, node.shape) and x.is_data]
    output = site.output_like(max(whole, key=lambda view: view.blocked is not None, default=None))
    is_image = node.rank == 4 and output.blocked == 1 and fixed(node.shape[1]) is not None
    leads = same_shape(first.shape, node.shape) and first.is_data
    pixels = all(x.dtype in PIXEL_TYPES for x in (node, *node.inputs))
    if is_image and leads and pixels and all(has_vectors(view, site.lanes) for view in (output, *whole)):
        return NodeViews(output, (site.view(first),), site.operands(1, output), as_images=True)
    return NodeViews(output, tuple([site.view(x, output) for x in node.inputs]))


def reduction(site: Site, op: Reduce) -> NodeViews:
    input = site.view(site.node.inputs[0])
    if 0 in input.shape:
        return NodeViews(site.output_like(None), (input,))
    input = _in_rows(site, input, op.axes, op.finds_index)
    return NodeViews(site.output_like(input), (input,))


def rowwise(site: Site, op: Rowwise) -> NodeViews:
    """One loop nest must cover a whole row of both the input and the output."""
    input = _in_rows(site, site.view(site.node.inputs[0]), op.axes, finds_index=False)
    suits = site.place is not None and _lane_axes(site.place) == _lane_axes(input)
    return NodeViews((site if suits else replace(site, place=None)).output_like(input), (input,))


def in_c_order(site: Site, op: Operator) -> NodeViews:
    """For a kernel that takes no strides."""
    inputs = [site.view(x).unblocked() for x in site.node.inputs]
    fits = site.place is not None and site.place.is_in_c_order
    output = (site if fits else replace(site, place=None)).output_like(None)
    return NodeViews(output, tuple([view if view.is_in_c_order else site.plain(view) for view in inputs]))


def _lane_axes(view: View) -> tuple[int | None, list[int]]:
    """The blocked axis, and the other axes along which elements are adjacent."""
    axes = [axis for axis, extent in enumerate(view.shape) if fixed(extent) != 1]
    return view.blocked, [axis for axis in axes if fixed(view.strides[axis]) == 1]


def _in_rows(site: Site, view: View, axes: tuple[int, ...], finds_index: bool) -> View:
    """Kernels take a blocked axis as two, which neither an index nor a partial block allows."""
    axis = view.blocked
    if axis in axes and (finds_index or fixed(view.shape[axis] % view.block) != 0):
        view = view.unblocked()
        if view.blocked is not None:
            return site.plain(view, (*[other for other in range(site.node.rank) if other != axis], axis))
    return view


def reshape(site: Site, op: Reshape) -> NodeViews:
    input = site.view(site.node.inputs[0])
    if view := input.reshaped(site.node.shape):
        return NodeViews(view)
    if site.place and (inner := site.place.reshaped(input.shape)):
        site.copied(input, inner)
        return NodeViews(site.place)
    view = site.plain(input).reshaped(site.node.shape)
    assert view is not None
    return NodeViews(view)


def transpose(site: Site, op: Transpose) -> NodeViews:
    return NodeViews(site.view(site.node.inputs[0]).transposed(op.order))


def broadcast(site: Site, op: Broadcast) -> NodeViews:
    """It is written out, since image kernels take a channel stride of zero only in an epilogue."""
    view = site.view(site.node.inputs[0]).broadcast(site.node.shape)
    return NodeViews(site.copied(view, site.output_like(view)))


def slice_(site: Site, op: Slice) -> NodeViews:
    input = site.view(site.node.inputs[0])
    view = input.sliced(op.axis, op.start, op.count, op.step)
    if view is None and can_select(site.node, input.blocked):
        return image(site, op)
    view = view or site.plain(input).sliced(op.axis, op.start, op.count, op.step)
    assert view is not None
    return NodeViews(view)


def _unblocked_along(site: Site, view: View, axes: Container[int | None]) -> View:
    view = view.unblocked() if view.blocked in axes else view
    return site.plain(view) if view.blocked in axes else view


def _output_unblocked_along(site: Site, model: View | None, axes: Container[int | None]) -> View:
    output = site.output_like(model)
    return plain_view(site.node.shape, site.node.dtype) if output.blocked in axes else output


def _indices(site: Site, first: int) -> list[View]:
    return [_unblocked_along(site, site.view(x), range(x.rank)) for x in site.node.inputs[first:]]


def gather(site: Site, op: Gather) -> NodeViews:
    input = _unblocked_along(site, site.view(site.node.inputs[0]), [op.axis])
    return NodeViews(_output_unblocked_along(site, input, [op.axis]), (input,))


def running_sum(site: Site, op: RunningSum) -> NodeViews:
    input = _unblocked_along(site, site.view(site.node.inputs[0]), [op.axis])
    return NodeViews(_output_unblocked_along(site, input, [op.axis]), (input,))


def take(site: Site, op: Take) -> NodeViews:
    data = _unblocked_along(site, site.view(site.node.inputs[0]), op.axes)
    return NodeViews(site.output_like(None), (data, *_indices(site, 1)))


def scatter(site: Site, op: Scatter) -> NodeViews:
    """The updates are walked in the order of their memory, which must be their own."""
    data, updates = site.view(site.node.inputs[0]), site.view(site.node.inputs[1])
    if updates.blocked is not None or updates.strides != dense_strides(updates.shape):
        updates = site.plain(updates)
    output = site.copied(data, _output_unblocked_along(site, data, op.axes))
    return NodeViews(output, (updates, *_indices(site, 2)))
