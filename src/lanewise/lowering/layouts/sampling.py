"""The layouts of sampling."""

from lanewise.graph.operators.sampling import Sample
from lanewise.lowering.layouts.site import CHANNELS_LAST, NodeViews, Site
from lanewise.lowering.views import View, plain_view
from lanewise.shapes.sizes import fixed


def sample(site: Site, op: Sample) -> NodeViews:
    """Images have vectors of channels. Tables have any strides, but no blocks."""
    node = site.node
    input, *tables = map(site.view, node.inputs)
    if not _has_vectors(input, site.lanes):
        input = site.plain(input, CHANNELS_LAST)
    tables = [table if table.blocked is None else site.plain(table) for table in tables]
    if site.place and _has_vectors(site.place, site.lanes):
        return NodeViews(site.place, (input, *tables))
    return NodeViews(plain_view(node.shape, order=CHANNELS_LAST), (input, *tables))


def _has_vectors(view: View, lanes: int) -> bool:
    if view.blocked is None:
        return 1 in (fixed(view.strides[1]), fixed(view.shape[1]))
    return (view.blocked, view.block) == (1, lanes)
