"""The layouts of sampling."""

from lanewise.graph.operators.sampling import Sample
from lanewise.lowering.images import has_vectors
from lanewise.lowering.layouts.site import CHANNELS_LAST, NodeViews, Site
from lanewise.lowering.views import plain_view


def sample(site: Site, op: Sample) -> NodeViews:
    """Images have vectors of channels. Tables have any strides, but no blocks."""
    node = site.node
    input, *tables = map(site.view, node.inputs)
    if not has_vectors(input, site.lanes, wide_blocks=False):
        input = site.plain(input, CHANNELS_LAST)
    tables = [table if table.blocked is None else site.plain(table) for table in tables]
    if site.place and has_vectors(site.place, site.lanes, wide_blocks=False):
        return NodeViews(site.place, (input, *tables))
    return NodeViews(plain_view(node.shape, order=CHANNELS_LAST), (input, *tables))
