"""The layouts of a product of two run-time tensors."""

import math

from lanewise.graph.node import INT32, Node
from lanewise.graph.operators.arithmetic import MatMul
from lanewise.graph.operators.fused import Fused
from lanewise.lowering.images import has_vectors, image_layout
from lanewise.lowering.layouts.site import CHANNELS_LAST, NodeViews, Site
from lanewise.lowering.views import View, blocked_view, dense_strides
from lanewise.shapes.sizes import Shape, fixed, round_up

_MATRIX_PANEL = 2  # vectors


def matrix_product(site: Site, op: MatMul) -> NodeViews:
    """Each matrix is an image one pixel wide, whose channels are its columns. The right one is in panels."""
    node, panel = site.node, _MATRIX_PANEL * site.lanes
    *batch, rows, columns = node.shape
    depth = node.inputs[0].shape[-1]

    left = _as_images(site, site.view(node.inputs[0]), (rows, depth))
    if left.blocked is not None and (fixed(depth) is None or image_layout(left, site.lanes) is None):
        left = site.plain(left, CHANNELS_LAST)
    right = _as_images(site, site.view(node.inputs[1]), (depth, columns))
    assert site.method
    if (bundle := site.method.format.product.depth) > 1:
        left = left if has_vectors(left, site.lanes) else site.plain(left, CHANNELS_LAST)
        right = _in_bundles(site, right, bundle)
    right = site.copied(right, blocked_view(right.shape, 1, panel, right.dtype))

    # The kernel computes whole panels, so whatever it accesses by columns must have room for those.
    block = site.lanes if fixed(columns % panel) == 0 else panel
    product = blocked_view((math.prod(batch), round_up(columns, panel), rows, 1), 1, block, node.dtype)
    image_stride, block_stride, row_stride, _ = product.strides
    batch_strides = [stride * image_stride for stride in dense_strides(tuple(batch))]
    strides = (*batch_strides, row_stride, block_stride)
    output = product._replace(shape=node.shape, strides=strides, blocked=node.rank - 1)
    operands = [_operand(site, x, output) for x in node.inputs[Fused.of(node).arity :]]
    return NodeViews(output, (left, right), tuple(operands))


def _as_images(site: Site, view: View, matrix: Shape) -> View:
    """An image for each matrix of the result."""
    batch = site.node.shape[:-2]
    view, shape = view.broadcast((*batch, *matrix)), (math.prod(batch), *matrix, 1)
    images = view.reshaped(shape) or site.plain(view).reshaped(shape)
    assert images is not None
    return images.transposed((0, 2, 1, 3))


def _in_bundles(site: Site, right: View, depth: int) -> View:
    """The right matrix with `depth` values of a column in each 32-bit element."""
    images, columns, rows, _ = right.shape
    shape = (images, columns, rows // depth, 1)
    return View(site.plain(right).buffer, shape, dense_strides(shape), INT32)


def _operand(site: Site, x: Node, output: View) -> View:
    """One of the epilogue."""
    *_, rows, columns = output.shape
    own_rows, own_columns = (1, 1, *x.shape)[-2:]
    one_column = fixed(own_columns) == 1
    view = _as_images(site, site.view(x, output), (own_rows, 1 if one_column else columns))
    if output.block == site.lanes:
        has_room = has_vectors(view, site.lanes)
    else:
        has_room = x.is_constant and (view.blocked, view.block) == (1, output.block)
    if not (has_room or (one_column and view.blocked is None)):
        view = site.copied(view, blocked_view(view.shape, 1, output.block, view.dtype))
    channels = round_up(columns, _MATRIX_PANEL * site.lanes)
    if not one_column:
        view = view._replace(shape=(view.shape[0], channels, *view.shape[2:]))
    return view.broadcast((view.shape[0], channels, rows, 1))
