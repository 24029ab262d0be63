"""Second phase: where each tensor lies, and in which layout. No later phase changes that.

Each operator has one rule here. It says in which views the operator's kernels read and write, and which
copies must bring the inputs there. Most data movement needs no kernel: its result is a view of its input.
"""

from collections.abc import Callable
from typing import Any

from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce, RunningSum
from lanewise.graph.operators.arrays import BatchToSpace, FromLayout, Im2Col, SpaceToBatch, ToLayout
from lanewise.graph.operators.frames import FromFrame
from lanewise.graph.operators.fused import Fused, OverlapAdd, Select
from lanewise.graph.operators.indexing import Scatter, Take
from lanewise.graph.operators.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.ranking import Suppress, TopPositions, TruePositions
from lanewise.graph.operators.recurrent import Recurrence
from lanewise.graph.operators.rowwise import Attention, Normalise, NormaliseChannels, Softmax
from lanewise.graph.operators.sampling import Sample
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool, Resample
from lanewise.graph.operators.tables import Computed
from lanewise.lowering.emptiness import is_empty
from lanewise.lowering.layouts import (
    arrays,
    attention,
    convolution,
    frames,
    images,
    joins,
    matrices,
    recurrence,
    sampling,
    tables,
    tensors,
)
from lanewise.lowering.layouts.site import NodeViews, Site
from lanewise.lowering.views import plain_view

_RULES: dict[type, Callable[[Site, Any], NodeViews]] = {
    Attention: attention.attention,
    BatchToSpace: arrays.to_layout,
    Broadcast: tensors.broadcast,
    Computed: tables.computed,
    Concat: joins.join,
    Conv: convolution.convolution,
    ConvTranspose: convolution.convolution,
    FromFrame: frames.from_frame,
    FromLayout: arrays.from_layout,
    Gather: tensors.gather,
    Im2Col: arrays.im2col,
    Map: tensors.elementwise,
    MatMul: matrices.matrix_product,
    Normalise: tensors.rowwise,
    NormaliseChannels: images.image,
    OverlapAdd: images.image,
    Pad: joins.join,
    Pool: images.image,
    Recurrence: recurrence.recurrence,
    Reduce: tensors.reduction,
    Resample: images.resample,
    Reshape: tensors.reshape,
    Sample: sampling.sample,
    RunningSum: tensors.running_sum,
    Scatter: tensors.scatter,
    Select: images.image,
    Slice: tensors.slice_,
    Softmax: tensors.rowwise,
    SpaceToBatch: arrays.to_layout,
    Suppress: tensors.in_c_order,
    ToLayout: arrays.to_layout,
    TopPositions: tensors.in_c_order,
    Take: tensors.take,
    Transpose: tensors.transpose,
    TruePositions: tensors.in_c_order,
}


def choose_layout(site: Site) -> NodeViews:
    if is_empty(site.node):
        return NodeViews(plain_view(site.node.shape, site.node.dtype))
    op = Fused.of(site.node).producer.core
    return _RULES[type(op)](site, op)._replace(copies=tuple(site.copies))
