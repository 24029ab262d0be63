"""The layouts of a product of two run-time tensors."""

import math

from lanewise.graph.node import Node
from lanewise.graph.operators.arithmetic import MatMul
from lanewise.graph.sizes import fixed, round_up
from lanewise.lowering.images import image_layout
from lanewise.lowering.layouts.site import CHANNELS_LAST, NodeViews, Site
from lanewise.lowering.views import View, blocked_view, dense_strides

_MATRIX_PANEL = 2  # vectors


def matrix_product(site: Site, op: MatMul) -> NodeViews:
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
        left = site.plain(left, CHANNELS_LAST)
    right = as_images(site.node.inputs[1], depth, columns)
    right = site.copied(right, blocked_view(right.shape, 1, panel))
    product = blocked_view((count, round_up(columns, panel), rows, 1), 1, panel)
    image_stride, panel_stride, row_stride, _ = product.strides
    batch_strides = [stride * image_stride for stride in dense_strides(tuple(batch))]
    strides = (*batch_strides, row_stride, panel_stride)
    output = product._replace(shape=site.node.shape, strides=strides, blocked=site.node.rank - 1)
    return NodeViews(output, (left, right))
