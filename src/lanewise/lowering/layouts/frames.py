"""The layout of an image that is made from a camera frame."""

from lanewise.graph.operators.frames import FromFrame
from lanewise.graph.operators.fused import Fused
from lanewise.lowering.images import dense_block
from lanewise.lowering.layouts.site import NodeViews, Site
from lanewise.lowering.views import plain_view


def from_frame(site: Site, op: FromFrame) -> NodeViews:
    """Planes, unless a reader would like packed pixels."""
    node, arity = site.node, Fused.of(site.node).arity
    output = site.place if site.place and dense_block(site.place) else plain_view(node.shape, node.dtype)
    operands = [site.view(x, output) for x in node.inputs[arity:]]
    operands = [
        (view if view.blocked is None else site.plain(view)).broadcast(node.shape) for view in operands
    ]
    inputs = tuple(map(site.view, node.inputs[:arity]))
    assert inputs[0].buffer.kind == "input" and all(view.is_in_c_order for view in inputs)
    return NodeViews(output, inputs, tuple(operands))
