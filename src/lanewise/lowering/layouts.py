"""Second phase: where each tensor lies, and in which layout. No later phase changes that.

Each operator has one rule here. It says in which views the operator's kernels read and write, and which
copies must bring the inputs there. Most data movement needs no kernel: its result is a view of its input.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce
from lanewise.graph.operators.fused import MOST_PICKS, Fused, Select
from lanewise.graph.operators.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool, Resample
from lanewise.graph.sizes import fixed, round_up, same_shape
from lanewise.lowering.images import has_vectors, image_layout
from lanewise.lowering.methods import Method
from lanewise.lowering.packing import tensor_view
from lanewise.lowering.views import View, blocked_view, dense_strides, plain_view

_CHANNELS_LAST = (0, 2, 3, 1)
_MATRIX_PANEL = 2  # vectors


class Copy(NamedTuple):
    output: View
    input: View


class NodeViews(NamedTuple):
    """The views of one node. With no `inputs`, it needs no kernel to read them."""

    output: View
    inputs: tuple[View, ...] = ()
    operands: tuple[View, ...] = ()  # of an epilogue, broadcast over the output
    as_images: bool = False  # an operator on any tensors goes by an image kernel, and so can be fused
    copies: tuple[Copy, ...] = ()  # to make first


@dataclass
class Site:
    """What a rule works from, and the copies that it has asked for."""

    node: Node
    place: View | None  # where a reader would like the result
    method: Method | None
    known: Mapping[Node, View]
    lanes: int
    copies: list[Copy] = field(default_factory=list)

    def view(self, node: Node, beside: View | None = None) -> View:
        """A constant is laid out to suit the view that it is used `beside`."""
        if not node.is_constant:
            return self.known[node]
        if beside is None:
            return tensor_view(node, node.rank, None, 1)
        return tensor_view(node, len(beside.shape), beside.blocked, beside.block)

    def copied(self, view: View, into: View) -> View:
        self.copies.append(Copy(into, view))
        return into

    def plain(self, view: View, order: tuple[int, ...] | None = None) -> View:
        return self.copied(view, plain_view(view.shape, view.dtype, order))

    def with_vectors(self, view: View) -> View:
        if has_vectors(view, self.lanes):
            return view
        return self.copied(view, blocked_view(view.shape, 1, self.lanes, view.dtype))

    def image_output(self) -> View:
        if self.place and has_vectors(self.place, self.lanes):
            return self.place
        return blocked_view(self.node.shape, 1, self.lanes, self.node.dtype)

    def output_like(self, model: View | None) -> View:
        """The node's place, or new memory in the layout of `model`."""
        node = self.node
        if self.place:
            return self.place
        if model and model.blocked is None:
            outermost_first = sorted(
                range(node.rank), key=lambda axis: -abs(model.strides[axis]) or -math.inf
            )
            return plain_view(node.shape, node.dtype, outermost_first)
        if (
            model
            and model.blocked is not None
            and node.dtype == FLOAT
            and fixed(node.shape[model.blocked]) != 1
        ):
            return blocked_view(node.shape, model.blocked, self.lanes, node.dtype)
        return plain_view(node.shape, node.dtype)

    def operands(self, first: int, output: View) -> tuple[View, ...]:
        """The node's inputs from `first` on, as operands of an epilogue."""
        views = []
        for node in self.node.inputs[first:]:
            view = self.view(node, output._replace(blocked=1, block=self.lanes))
            view = view.broadcast((1,) * (4 - len(view.shape)) + view.shape)
            one_channel = view.shape[1] == 1 and view.blocked in (None, 1)
            views.append((view if one_channel else self.with_vectors(view)).broadcast(output.shape))
        return tuple(views)


def choose_layout(site: Site) -> NodeViews:
    if 0 in site.node.shape:
        return NodeViews(plain_view(site.node.shape, site.node.dtype))
    op = Fused.of(site.node).producer
    return _RULES[type(op)](site, op)._replace(copies=tuple(site.copies))


def _image(site: Site, op: object) -> NodeViews:
    """Every input that is an image has vectors of channels, and so has the result."""
    arity, output = Fused.of(site.node).arity, site.image_output()
    operands = site.operands(arity, output)
    images = site.node.inputs[: 1 if isinstance(op, Resample) else arity]
    return NodeViews(
        output, tuple([site.with_vectors(site.view(x)) for x in images]), operands, as_images=True
    )


def _convolution(site: Site, op: Conv | ConvTranspose) -> NodeViews:
    assert site.method
    input, output = site.view(site.node.inputs[0]), site.image_output()
    operands = site.operands(Fused.of(site.node).arity, output)
    if site.method.winograd or op.is_depthwise(input.shape):
        return NodeViews(output, (site.with_vectors(input),), operands)
    # A few planes are read where they lie. Many would be too many streams for the caches.
    many_channels = op.groups == 1 and input.shape[1] > 2 * site.lanes
    if many_channels or image_layout(input, site.lanes) is None:
        input = site.with_vectors(input)

    def splits_blocks(view: View) -> bool:
        """Each group of channels must start a block."""
        return op.groups > 1 and view.blocked is not None and view.shape[1] // op.groups % view.block > 0

    input, *aligned = (site.plain(v, _CHANNELS_LAST) if splits_blocks(v) else v for v in (input, *operands))
    if splits_blocks(output):
        output = plain_view(output.shape, output.dtype, _CHANNELS_LAST)
    return NodeViews(output, (input,), tuple(aligned))


def _matrix_product(site: Site, op: MatMul) -> NodeViews:
    """Each matrix is an image one pixel wide, whose channels are its columns. The right one is in panels."""
    *batch, rows, columns = site.node.shape
    depth, count, panel = site.node.inputs[0].shape[-1], math.prod(batch), _MATRIX_PANEL * site.lanes

    def as_images(x: Node, *matrix: int) -> View:
        view, shape = site.view(x).broadcast((*batch, *matrix)), (count, *matrix, 1)
        images = view.reshaped(shape) or site.plain(view).reshaped(shape)
        assert images is not None
        return images.transposed((0, 2, 1, 3))

    left = as_images(site.node.inputs[0], rows, depth)
    if left.blocked is not None and (fixed(depth) is None or image_layout(left, site.lanes) is None):
        left = site.plain(left, _CHANNELS_LAST)
    right = as_images(site.node.inputs[1], depth, columns)
    right = site.copied(right, blocked_view(right.shape, 1, panel))
    product = blocked_view((count, round_up(columns, panel), rows, 1), 1, panel)
    image_stride, panel_stride, row_stride, _ = product.strides
    batch_strides = [stride * image_stride for stride in dense_strides(tuple(batch))]
    strides = (*batch_strides, row_stride, panel_stride)
    output = product._replace(shape=site.node.shape, strides=strides, blocked=site.node.rank - 1)
    return NodeViews(output, (left, right))


def _map(site: Site, op: Map) -> NodeViews:
    node, first = site.node, site.node.inputs[0]
    whole = [site.view(x) for x in node.inputs if same_shape(x.shape, node.shape) and not x.is_constant]
    output = site.output_like(max(whole, key=lambda view: view.blocked is not None, default=None))
    is_image = node.rank == 4 and output.blocked == 1 and fixed(node.shape[1]) is not None
    leads = same_shape(first.shape, node.shape) and not first.is_constant
    floats = all(x.dtype == FLOAT for x in (node, *node.inputs))
    if is_image and leads and floats and all(has_vectors(view, site.lanes) for view in (output, *whole)):
        return NodeViews(output, (site.view(first),), site.operands(1, output), as_images=True)
    return NodeViews(output, tuple([site.view(x, output) for x in node.inputs]))


def _reduce(site: Site, op: Reduce) -> NodeViews:
    """The kernel takes a blocked axis as two, which neither an index nor a partial block allows."""
    input = site.view(site.node.inputs[0])
    if 0 in input.shape:
        return NodeViews(site.output_like(None), (input,))
    axis = input.blocked
    if axis in op.axes and (op.finds_index or fixed(input.shape[axis] % input.block) != 0):
        input = input.unblocked()
        if input.blocked is not None:
            input = site.plain(input, (*[other for other in range(site.node.rank) if other != axis], axis))
    return NodeViews(site.output_like(input), (input,))


def _reshape(site: Site, op: Reshape) -> NodeViews:
    input = site.view(site.node.inputs[0])
    if view := input.reshaped(site.node.shape):
        return NodeViews(view)
    if site.place and (inner := site.place.reshaped(input.shape)):
        site.copied(input, inner)
        return NodeViews(site.place)
    view = site.plain(input).reshaped(site.node.shape)
    assert view is not None
    return NodeViews(view)


def _transpose(site: Site, op: Transpose) -> NodeViews:
    return NodeViews(site.view(site.node.inputs[0]).transposed(op.order))


def _broadcast(site: Site, op: Broadcast) -> NodeViews:
    """It is written out, since image kernels take a channel stride of zero only in an epilogue."""
    view = site.view(site.node.inputs[0]).broadcast(site.node.shape)
    return NodeViews(site.copied(view, site.output_like(view)))


def _slice(site: Site, op: Slice) -> NodeViews:
    input = site.view(site.node.inputs[0])
    view = input.sliced(op.axis, op.start, op.count, op.step)
    if view is None and _can_select(site.node, input.blocked):
        return _image(site, op)
    view = view or site.plain(input).sliced(op.axis, op.start, op.count, op.step)
    assert view is not None
    return NodeViews(view)


def _gather(site: Site, op: Gather) -> NodeViews:
    input = site.view(site.node.inputs[0])
    if input.blocked == op.axis:
        input = site.plain(input)
    output = site.output_like(input)
    if output.blocked == op.axis:
        output = plain_view(site.node.shape, site.node.dtype)
    return NodeViews(output, (input,))


def _frame(site: Site, op: Concat | Pad) -> NodeViews:
    """The inputs are copied into their slots of the result, unless they were computed there."""
    output = site.place or _new_frame(site)
    sections = slots(site.node, output)
    if None in sections:
        return _image(site, op)
    for x, slot in zip(site.node.inputs, sections, strict=True):
        assert slot is not None
        site.copied(site.view(x, slot), slot)
    return NodeViews(output)


def _new_frame(site: Site) -> View:
    node = site.node
    axes = [site.known[x].blocked for x in node.inputs if not x.is_constant]
    axis = next((axis for axis in axes if axis is not None), None)
    if axis is not None and node.dtype == FLOAT:
        cuts = _inner_edges(node, axis)
        if all(fixed(cut) is not None and cut % site.lanes == 0 for cut in cuts) or _can_select(node, axis):
            return blocked_view(node.shape, axis, site.lanes, node.dtype)
    return plain_view(node.shape, node.dtype)


def _inner_edges(node: Node, axis: int) -> list[int]:
    """The extents of the pieces that a Concat or Pad lays along an axis, but for the last."""
    if isinstance(node.op, Concat) and node.op.axis == axis:
        return [x.shape[axis] for x in node.inputs[:-1]]
    if isinstance(node.op, Pad) and any(node.op.widths[axis]):
        return [node.op.widths[axis][0], node.inputs[0].shape[axis]]
    return []


def slots(node: Node, output: View) -> list[View | None]:
    """Where each input of a Concat or Pad lies in its result; None if a piece would cut across blocks."""
    if isinstance(node.op, Pad):
        centre, *borders = pad_sections(node, node.op, output)
        return [None if None in borders else centre]
    assert isinstance(node.op, Concat)
    axis, start, found = node.op.axis, 0, []
    for x in node.inputs:
        found.append(output.section(axis, start, x.shape[axis]))
        start += x.shape[axis]
    return found


def pad_sections(node: Node, op: Pad, output: View) -> list[View | None]:
    """The centre of a padded tensor, then its borders."""
    centre: View | None = output
    borders = []
    for axis, ((before, after), extent) in enumerate(zip(op.widths, node.inputs[0].shape, strict=True)):
        for start, count in ((0, before), (before + extent, after)):
            if fixed(count) != 0:
                borders.append(centre and centre.section(axis, start, count))
        centre = centre and centre.section(axis, before, extent)
    return [centre, *borders]


def _can_select(node: Node, blocked: int | None) -> bool:
    """Whether the channel selection kernel can do the work of a Slice, Concat or Pad."""
    if (blocked, node.rank, node.dtype) != (1, 4, FLOAT) or fixed(node.shape[1]) is None:
        return False
    if node.shape[1] > MOST_PICKS or any(0 in x.shape for x in node.inputs):
        return False
    if isinstance(node.op, Pad):
        batch, _, rows, columns = node.op.widths
        return node.op.fill == 0 and not any(batch + rows + columns)
    return True


_RULES: dict[type, Callable[[Site, Any], NodeViews]] = {
    Broadcast: _broadcast,
    Concat: _frame,
    Conv: _convolution,
    ConvTranspose: _convolution,
    Gather: _gather,
    Map: _map,
    MatMul: _matrix_product,
    Pad: _frame,
    Pool: _image,
    Reduce: _reduce,
    Resample: _image,
    Reshape: _reshape,
    Select: _image,
    Slice: _slice,
    Transpose: _transpose,
}
