"""The layouts of pools, resizing and channel selection."""

from lanewise.graph.node import Node
from lanewise.graph.operators.fused import MOST_PICKS, Fused
from lanewise.graph.operators.movement import Pad
from lanewise.graph.operators.spatial import PIXEL_TYPES, Resample
from lanewise.kernels.support.strided import FEW_CHANNELS
from lanewise.lowering.images import has_vectors
from lanewise.lowering.layouts.site import NodeViews, Site
from lanewise.lowering.views import plain_view
from lanewise.shapes.sizes import fixed


def image(site: Site, op: object) -> NodeViews:
    """Every input that is an image has vectors of channels, and so has the result."""
    arity, output = Fused.of(site.node).arity, site.image_output()
    operands = site.operands(arity, output)
    images = site.node.inputs[: 1 if isinstance(op, Resample) else arity]
    return NodeViews(
        output, tuple([site.with_vectors(site.view(x)) for x in images]), operands, as_images=True
    )


def resample(site: Site, op: Resample) -> NodeViews:
    """Plane by plane if the image comes and goes as planes, or if it does either and has few channels."""
    node, input = site.node, site.view(site.node.inputs[0])
    channels, tables = fixed(node.shape[1]), tuple(map(site.view, node.inputs[1:3]))
    assert all(table.is_in_c_order for table in tables)
    ends = [view is not None and not has_vectors(view, site.lanes) for view in (input, site.place)]
    if not (channels == 1 or all(ends) or (any(ends) and channels and channels <= FEW_CHANNELS)):
        views = image(site, op)
        return views._replace(inputs=(*views.inputs, *tables))
    output = plain_view(node.shape, node.dtype)
    if site.place and site.place.blocked is None:
        output = site.place
    operands = [site.view(x, output).broadcast(node.shape) for x in node.inputs[Fused.of(node).arity :]]
    input, *operands = (v if v.blocked in (None, 1) else site.plain(v) for v in (input, *operands))
    return NodeViews(output, (input, *tables), tuple(operands))


def can_select(node: Node, blocked: int | None) -> bool:
    """Whether the channel selection kernel can do the work of a Slice, Concat or Pad."""
    if (blocked, node.rank) != (1, 4) or node.dtype not in PIXEL_TYPES or fixed(node.shape[1]) is None:
        return False
    if node.shape[1] > MOST_PICKS or any(0 in x.shape for x in node.inputs):
        return False
    if isinstance(node.op, Pad):
        batch, _, rows, columns = node.op.widths
        return node.op.fill == 0 and not any(batch + rows + columns)
    return True
