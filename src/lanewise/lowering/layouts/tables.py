"""The layout of tensors that are made from the dimensions."""

from lanewise.graph.operators.tables import Computed, Tabulated, is_table
from lanewise.kernels.tables import TABLE_LANES
from lanewise.lowering.layouts.site import NodeViews, Site
from lanewise.lowering.views import plain_view
from lanewise.shapes.sizes import round_up


def computed(site: Site, op: Computed) -> NodeViews:
    """A table is written in C order, a whole vector of rows at a time. A constant is read where it lies."""
    (source,) = site.node.inputs
    if not is_table(source):
        return NodeViews(site.view(source))
    output = plain_view(source.shape, source.dtype)
    if isinstance(source.op, Tabulated):
        padded = plain_view((round_up(source.op.rows, TABLE_LANES), source.op.columns), source.dtype)
        output = output._replace(buffer=padded.buffer)
    return NodeViews(output)
