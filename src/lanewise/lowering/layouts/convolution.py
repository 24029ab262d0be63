"""The layouts of convolutions and transposed convolutions."""

from lanewise.graph.operators.fused import Fused
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.lowering.images import image_layout
from lanewise.lowering.layouts.site import CHANNELS_LAST, NodeViews, Site
from lanewise.lowering.views import View, plain_view


def convolution(site: Site, op: Conv | ConvTranspose) -> NodeViews:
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

    input, *aligned = (site.plain(v, CHANNELS_LAST) if splits_blocks(v) else v for v in (input, *operands))
    if splits_blocks(output):
        output = plain_view(output.shape, output.dtype, CHANNELS_LAST)
    return NodeViews(output, (input,), tuple(aligned))
