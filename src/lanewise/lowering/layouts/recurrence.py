"""The layouts of a recurrent layer."""

from lanewise.graph.node import Node
from lanewise.graph.operators.recurrent import Recurrence
from lanewise.kernels.recurrence import PANEL
from lanewise.lowering.layouts.site import NodeViews, Site
from lanewise.lowering.packing import tensor_view
from lanewise.lowering.views import View, blocked_view, plain_view
from lanewise.shapes.sizes import fixed


def recurrence(site: Site, op: Recurrence) -> NodeViews:
    """Units lie side by side, and the weights are in panels."""
    x, lengths, *rest = site.node.inputs
    state, substeps = site.node.shape[1:], len(op.cell.substeps)
    input = site.view(x)
    if (input.blocked, input.block) != (2, site.lanes) or state[-1] % site.lanes:
        input = _in_rows(site, input)
    counts = (_in_rows(site, site.view(lengths)) if lengths.rank else site.view(lengths)).broadcast(state[:1])
    weights = [_in_panels(site, matrix) for matrix in rest[:substeps]]
    firsts = [_in_rows(site, site.view(first)).broadcast(state) for first in rest[substeps:]]
    return NodeViews(plain_view(site.node.shape), (input, counts, *weights), tuple(firsts))


def _in_rows(site: Site, view: View) -> View:
    view = view.unblocked()
    return view if view.blocked is None and fixed(view.strides[-1]) == 1 else site.plain(view)


def _in_panels(site: Site, weights: Node) -> View:
    if weights.is_constant:
        return tensor_view(weights, weights.rank, 1, PANEL * site.lanes, padded=True)
    return site.copied(site.view(weights), blocked_view(weights.shape, 1, PANEL * site.lanes))
