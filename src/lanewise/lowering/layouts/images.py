"""The layouts of pools, resizing and channel selection."""

from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.fused import MOST_PICKS, Fused
from lanewise.graph.operators.movement import Pad
from lanewise.graph.operators.spatial import Resample
from lanewise.graph.sizes import fixed
from lanewise.lowering.layouts.site import NodeViews, Site


def image(site: Site, op: object) -> NodeViews:
    """Every input that is an image has vectors of channels, and so has the result."""
    arity, output = Fused.of(site.node).arity, site.image_output()
    operands = site.operands(arity, output)
    images = site.node.inputs[: 1 if isinstance(op, Resample) else arity]
    return NodeViews(
        output, tuple([site.with_vectors(site.view(x)) for x in images]), operands, as_images=True
    )


def can_select(node: Node, blocked: int | None) -> bool:
    """Whether the channel selection kernel can do the work of a Slice, Concat or Pad."""
    if (blocked, node.rank, node.dtype) != (1, 4, FLOAT) or fixed(node.shape[1]) is None:
        return False
    if node.shape[1] > MOST_PICKS or any(0 in x.shape for x in node.inputs):
        return False
    if isinstance(node.op, Pad):
        batch, _, rows, columns = node.op.widths
        return node.op.fill == 0 and not any(batch + rows + columns)
    return True
