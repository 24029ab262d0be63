"""The layouts of attention."""

import math

from lanewise.graph.node import Node
from lanewise.graph.operators.rowwise import Attention
from lanewise.lowering.images import has_vectors
from lanewise.lowering.layouts.site import NodeViews, Site
from lanewise.lowering.views import View, blocked_view, dense_strides, plain_view
from lanewise.shapes.sizes import Shape, fixed


def attention(site: Site, op: Attention) -> NodeViews:
    """Matrices of tokens have vectors of features. Operands have vectors of queries, or one value for all."""
    node, lanes = site.node, site.lanes
    *batch, queries, _ = node.shape
    matrices = []
    for x in node.inputs[:3]:
        view = site.view(x)
        if not has_vectors(view, lanes, x.rank - 1, wide_blocks=False):
            view = site.copied(view, blocked_view(x.shape, x.rank - 1, lanes))
        matrices.append(view.broadcast((*batch, *x.shape[-2:])))
    scores = (*batch, queries, node.inputs[1].shape[-2])
    operands = [_operand(site, x, scores) for x in node.inputs[3:]]
    if site.place and has_vectors(site.place, lanes, node.rank - 1, wide_blocks=False):
        return NodeViews(site.place, tuple(matrices), tuple(operands))
    return NodeViews(_heads_side_by_side(node.shape, lanes), tuple(matrices), tuple(operands))


def _operand(site: Site, x: Node, scores: Shape) -> View:
    queries = len(scores) - 2
    shape = (1,) * (len(scores) - x.rank) + x.shape
    if fixed(shape[queries]) == 1:
        view = site.view(x)
        return (view if view.blocked is None else site.plain(view)).broadcast(scores)
    by_queries = blocked_view((*shape[:queries], scores[queries], shape[-1]), queries, site.lanes, x.dtype)
    view = site.view(x, by_queries).broadcast(shape)
    if x.is_data or (view.blocked, view.block, view.padded) != (queries, site.lanes, True):
        view = site.copied(view.broadcast(by_queries.shape), by_queries)
    return view.broadcast(scores)


def _heads_side_by_side(shape: Shape, lanes: int) -> View:
    """The last axis of the batch is taken for the heads, which the model then joins without a copy."""
    *batch, tokens, features = shape
    if not batch:
        return blocked_view(shape, 1, lanes)
    *outer, heads = batch
    if features % lanes:
        return plain_view(shape, order=(*range(len(outer)), len(batch), len(outer), len(batch) + 1))
    joined = blocked_view((1, heads * features, math.prod(outer) * tokens), 1, lanes)
    _, block_stride, token_stride = joined.strides
    outer_strides = [stride * tokens * token_stride for stride in dense_strides(tuple(outer))]
    strides = (*outer_strides, features // lanes * block_stride, token_stride, block_stride)
    return joined._replace(shape=shape, strides=strides, blocked=len(shape) - 1)
