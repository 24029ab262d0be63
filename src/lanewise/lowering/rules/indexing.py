"""Gathers and scatters as sweeps."""

from collections.abc import Iterator, Sequence

import numpy as np

from lanewise.graph.expression import IDENTITY, Expression, X, Y, call, in_type
from lanewise.graph.node import FLOAT, DType
from lanewise.graph.operators.indexing import Combine, Indexing, Scatter, Take
from lanewise.kernels.indexing import IndexArgument, Indexed, IndexedArguments
from lanewise.kernels.support.strided import Access, KnownExtent
from lanewise.lowering.calls import Sweep
from lanewise.lowering.rules.nests import Axis, LoopNest, nests, unit_stride
from lanewise.lowering.rules.stages import PlacedNode
from lanewise.lowering.rules.sweeps import LEAST_RANK, split_nest, vector_count
from lanewise.lowering.views import View, fault_address
from lanewise.shapes.sizes import fixed, holds_sizes
from lanewise.tuning import costs


def take(placed: PlacedNode, op: Take) -> Iterator[Sweep]:
    data, *indices = placed.views.inputs
    return _sweeps(op, placed.views.output, data, indices, None, placed.target.lanes)


def scatter(placed: PlacedNode, op: Scatter) -> Iterator[Sweep]:
    """The output already holds a copy of the data."""
    (updates, *indices), output = placed.views.inputs, placed.views.output
    if 0 not in updates.shape:
        update = _update(op.combine, output.dtype)
        yield from _sweeps(op, updates, output._replace(padded=False), indices, update, placed.target.lanes)


def _update(combine: Combine, dtype: DType) -> Expression:
    if combine == "replace":
        return IDENTITY
    if combine in ("max", "min") and dtype == FLOAT:
        return call({"max": "maximum", "min": "minimum"}[combine], X, Y)
    return in_type(call(combine, X, Y), dtype)


def _walked(data: View, op: Indexing) -> View:
    """The element that each place would have if all indices were zero."""
    return data._replace(
        shape=op.extents,
        strides=tuple([0 if axis is None else data.strides[axis] for axis in op.along]),
        blocked=None if data.blocked is None else op.along.index(data.blocked),
    )


def _sweeps(
    op: Indexing, values: View, data: View, indices: Sequence[View], update: Expression | None, lanes: int
) -> Iterator[Sweep]:
    """Neither the indices nor an indexed axis of the data may be blocked."""
    views = (values, _walked(data, op), *[index.broadcast(op.extents) for index in indices])
    element = data.dtype if update not in (None, IDENTITY) else np.dtype(f"u{data.dtype.itemsize}")
    rank = max(LEAST_RANK, len(op.extents) + 2 if holds_sizes(op.extents) else 0)
    fault = fault_address(op.complaint)
    for addresses, axes in nests(views, 0):
        axes = [Axis(1, (0,) * len(views))] * max(rank - len(axes), 1) + axes
        columns = axes[-1]
        by_vectors = fixed(columns.strides[1]) != 0 and all(fixed(s) == 0 for s in columns.strides[2:])
        strides = [unit_stride(stride) if by_vectors else None for stride in columns.strides]
        kernel = Indexed(
            values=Access(element, strides[0]),
            data=Access(element, strides[1]),
            indices=tuple([Access(index.dtype, None) for index in indices]),
            rank=len(axes),
            columns=KnownExtent.of(columns.extent, lanes) if by_vectors else None,
            wraps=op.wraps,
            update=update,
        )
        # Threads may share out a scatter only along an axis on which they cannot meet.
        units = [int(update is None or fixed(axis.strides[1]) != 0) for axis in axes]
        units[0], units[-1] = 1, units[-1] * lanes
        split = split_nest(LoopNest(addresses, axes), units)
        value_argument, data_argument, *tensors = split.operands
        listed = [
            IndexArgument(tensor, data.shape[axis], data.strides[axis])
            for tensor, axis in zip(tensors, op.axes, strict=True)
        ]
        arguments = IndexedArguments(split.nest, value_argument, data_argument, tuple(listed), fault)
        cycles = vector_count(axes, columns, lanes if by_vectors else 1) * len(views) * costs.GATHERED_LANE
        shown = views if update is None else (data, values, *views[2:])
        yield split.sweep(kernel, arguments, shown, cycles)
