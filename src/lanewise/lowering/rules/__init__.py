"""Third phase: the kernel calls that compute each node, from and to the views that were chosen for it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce, RunningSum
from lanewise.graph.operators.arrays import BatchToSpace, Im2Col, SpaceToBatch, ToLayout
from lanewise.graph.operators.frames import FromFrame
from lanewise.graph.operators.fused import Fused, OverlapAdd, Select
from lanewise.graph.operators.indexing import Scatter, Take
from lanewise.graph.operators.movement import Concat, Gather, Pad, Slice
from lanewise.graph.operators.ranking import Suppress, TopPositions, TruePositions
from lanewise.graph.operators.recurrent import Recurrence
from lanewise.graph.operators.rowwise import Attention, Normalise, NormaliseChannels, Softmax
from lanewise.graph.operators.sampling import Sample
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool, Resample
from lanewise.graph.operators.tables import Computed
from lanewise.lowering.calls import KernelCall
from lanewise.lowering.emptiness import is_empty
from lanewise.lowering.rules import (
    arrays,
    attention,
    convolution,
    frames,
    images,
    indexing,
    matrices,
    ranking,
    recurrence,
    sampling,
    tables,
    tensors,
)
from lanewise.lowering.rules.stages import PlacedNode

# Operators that are not listed never need more than copies.
_RULES: dict[type, Callable[[PlacedNode, Any], Iterable[KernelCall]]] = {
    Attention: attention.attention,
    BatchToSpace: arrays.batch_to_space,
    Computed: tables.computed,
    Concat: tensors.concat,
    Conv: convolution.convolution,
    ConvTranspose: convolution.convolution,
    FromFrame: frames.from_frame,
    Gather: tensors.gather,
    Im2Col: arrays.im2col,
    Map: tensors.elementwise,
    MatMul: matrices.matrix_product,
    Normalise: tensors.rowwise,
    NormaliseChannels: images.normalise_channels,
    OverlapAdd: images.overlap_add,
    Pad: tensors.pad,
    Pool: images.pool,
    Recurrence: recurrence.recurrence,
    Reduce: tensors.reduction,
    Resample: images.resample,
    Sample: sampling.sample,
    RunningSum: tensors.running_sum,
    Scatter: indexing.scatter,
    Select: images.select,
    Slice: tensors.slice_,
    Softmax: tensors.rowwise,
    SpaceToBatch: arrays.space_to_batch,
    Suppress: ranking.suppress,
    ToLayout: arrays.to_layout,
    TopPositions: ranking.top_positions,
    TruePositions: ranking.true_positions,
    Take: indexing.take,
}


def kernel_calls(placed: PlacedNode) -> Iterator[KernelCall]:
    if is_empty(placed.node):
        return
    for output, input in placed.views.copies:
        yield from tensors.copy(output, input, placed.target.lanes)
    op = Fused.of(placed.node).producer.core
    if rule := _RULES.get(type(op)):
        yield from rule(placed, op)
