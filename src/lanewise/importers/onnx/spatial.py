"""ONNX's convolutions and pools."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from lanewise.errors import ModelError, UnsupportedError
from lanewise.graph.compositions import average_pool, filled
from lanewise.graph.expression import X, Y, in_type
from lanewise.graph.node import FLOAT, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Broadcast, Reshape
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool
from lanewise.graph.operators.tables import ramp, tensor_of
from lanewise.graph.window import Window, WindowAxis
from lanewise.importers.compositions import indexing, volumes
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.compositions.peaks import MOST_CELLS, first_peaks
from lanewise.importers.compositions.shaping import check_table, integers
from lanewise.importers.dtypes import FLOATS, INT64, NARROW
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Limit, Operands, Rules, type_of
from lanewise.shapes.sizes import Dim, FixedShape, ceil_div, larger, specialise

RULES = Rules()
_ZERO = constant(0, FLOAT)
_ADD_INDICES = Map(in_type(X + Y, INT64), INT64)


def _spatial_axes(op: Operation, operands: Operands) -> int:
    return max(len(op.integers("kernel_shape", ())), *[(x.rank or 0) - 2 for x in operands if x])


PLANAR: dict[str, Limit] = {
    "three or more spatial axes": lambda op, operands: _spatial_axes(op, operands) > 2
}
SPATIAL: dict[str, Limit] = {
    "four or more spatial axes": lambda op, operands: _spatial_axes(op, operands) > 3
}


def _per_axis(op: Operation, name: str, default: FixedShape) -> FixedShape:
    values = op.integers(name, default) or default
    if len(values) != len(default):
        raise ModelError(f"expected {len(default)} values in {name}, found {values}")
    return values


def _window_axes(op: Operation, x: Node, taps: FixedShape) -> list[WindowAxis]:
    """With the explicit padding, whatever `auto_pad` says."""
    count = len(taps)
    if count > 3:
        raise UnsupportedError(f"a window of shape {taps} is not supported; state its kernel_shape")
    if x.rank != count + 2 or not count:
        raise ModelError(f"a window of shape {taps} needs an input of rank {count + 2}, found {x.shape}")
    ones, pads = (1,) * count, _per_axis(op, "pads", (0, 0) * count)
    strides, dilations = _per_axis(op, "strides", ones), _per_axis(op, "dilations", ones)
    return list(map(WindowAxis, taps, strides, dilations, pads[:count], pads[count:]))


def _auto_pad(op: Operation) -> str:
    return op.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"


def _padded_axes(op: Operation, x: Node, taps: FixedShape) -> list[WindowAxis]:
    axes, mode = _window_axes(op, x, taps), _auto_pad(op)
    if mode == "VALID":
        axes = [axis._replace(before=0, after=0) for axis in axes]
    elif mode != "NOTSET":
        axes = [s.same(extent, mode == "SAME_LOWER") for s, extent in zip(axes, x.shape[2:], strict=True)]
    return axes


def _planar(axes: Sequence[WindowAxis]) -> Window:
    if len(axes) > 2:
        raise UnsupportedError(f"{len(axes)} spatial axes are not supported; state the kernel_shape")
    return Window(*axes) if len(axes) == 2 else Window(columns=axes[0])


def as_image(x: Node) -> Node:
    """A signal is an image of one row."""
    return Reshape((*x.shape[:2], 1, x.shape[2]))(x) if x.rank == 3 else x


def shaped_like(x: Node, image: Node) -> Node:
    return Reshape((*image.shape[:2], image.shape[3]))(image) if x.rank == 3 else image


def _taps(op: Operation, weight: Node) -> FixedShape:
    taps = specialise(weight.shape[2:])
    if op.integers("kernel_shape", taps) != taps:
        raise ModelError(f"kernel_shape is {op.integers('kernel_shape')}, but the weights are {weight.shape}")
    return taps


def convolution_of(op: Operation, x: Node, weight: Node) -> Conv:
    return Conv(_planar(_padded_axes(op, x, _taps(op, weight))), op.integer("group", 1))


@RULES.add("Conv", needs_value=(1, 2), limits=SPATIAL)
def convolution(op: Operation, x: Node, weight: Node, bias: Node | None = None) -> Node:
    bias = bias or Broadcast(weight.shape[:1])(_ZERO)
    if x.rank == 5:
        axes = _padded_axes(op, x, _taps(op, weight))
        return volumes.convolution(x, weight, bias, axes, op.integer("group", 1))
    return shaped_like(x, convolution_of(op, x, weight)(as_image(x), as_image(weight), bias))


@RULES.add("ConvTranspose", needs_value=(1, 2), limits=SPATIAL)
def transposed_convolution(op: Operation, x: Node, weight: Node, bias: Node | None = None) -> Node:
    axes, mode, groups = _window_axes(op, x, _taps(op, weight)), _auto_pad(op), op.integer("group", 1)
    extras = _per_axis(op, "output_padding", (0,) * len(axes))
    sizes = op.integers("output_shape", ())[-len(axes) :]
    if min(*extras, *[min(window_axis.before, window_axis.after) for window_axis in axes]) < 0:
        raise ModelError("pads and output_padding must not be negative")
    for axis, (window_axis, extent, extra) in enumerate(zip(axes, x.shape[2:], extras, strict=True)):
        before, after = (0, 0) if mode == "VALID" else (window_axis.before, window_axis.after)
        if sizes or mode.startswith("SAME"):
            total: Dim = window_axis.span + extra - window_axis.stride
            total = total + extent * window_axis.stride - sizes[axis] if sizes else max(total, 0)
            before = larger(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        axes[axis] = window_axis._replace(before=before, after=after - extra)
    bias = bias or Broadcast((weight.shape[1] * groups,))(_ZERO)
    if x.rank == 5:
        return volumes.transposed_convolution(x, weight, bias, axes, groups)
    return shaped_like(x, ConvTranspose(_planar(axes), groups)(as_image(x), as_image(weight), bias))


def _ceils(op: Operation) -> bool:
    return bool(op.integer("ceil_mode", 0)) and not _auto_pad(op).startswith("SAME")


def _pool_axes(op: Operation, x: Node) -> list[WindowAxis]:
    """As in ONNX Runtime, a window that overhangs the input by less than a stride gives one output."""
    declared = _padded_axes(op, x, op.integers("kernel_shape"))
    if _ceils(op):
        return declared
    axes = []
    for axis, extent in zip(declared, x.shape[2:], strict=True):
        padded = extent + axis.before + axis.after
        if padded < axis.span < padded + axis.stride:
            if op.version >= 19:  # since then, the overhang does not count towards an average's divisor
                axis = axis._replace(
                    taps=ceil_div(specialise(padded), axis.dilation), stride=specialise(padded)
                )
            else:
                axis = axis._replace(after=axis.after + axis.span - padded)
        axes.append(axis)
    return axes


def _ceiled_axes(op: Operation, x: Node) -> list[WindowAxis]:
    """With `ceil_mode` turned into padding."""
    axes = _pool_axes(op, x)
    return list(map(WindowAxis.ceiled, axes, x.shape[2:])) if _ceils(op) else axes


def _pooled(x: Node, axes: Sequence[WindowAxis], planar: Callable[[Node, Window], Node]) -> Node:
    if x.rank == 5:
        return volumes.pool(x, axes, planar)
    return shaped_like(x, planar(as_image(x), _planar(axes)))


def _has_many_cells(op: Operation, operands: Operands) -> bool:
    return any(op.outputs[1:]) and math.prod(op.integers("kernel_shape", ())) > MOST_CELLS


def _flat_indices(op: Operation, x: Node, peaks: Node, axes: Sequence[WindowAxis]) -> Node:
    """The index of each window's first cell, plus the distance from there to its peak."""
    spatial = range(2, x.rank)
    order = (0, 1, *(reversed(spatial) if op.integer("storage_order", 0) else spatial))
    strides = [
        math.prod([x.shape[later] for later in order[order.index(axis) + 1 :]]) for axis in range(x.rank)
    ]

    def distance(cell: tuple[int, ...]) -> Node:
        steps = zip(cell, axes, strides[2:], strict=True)
        elements = sum([tap * window_axis.dilation * stride for tap, window_axis, stride in steps])
        check_table(elements)  # float32 must hold it
        return tensor_of([elements], (1,) * x.rank, FLOAT)

    indices = cast(first_peaks(x, peaks, axes, distance), INT64)
    for axis, (window_axis, count, stride) in enumerate(
        zip([WindowAxis(), WindowAxis(), *axes], peaks.shape, strides, strict=True)
    ):
        shape = (count, *[1] * (x.rank - 1 - axis))
        starts = ramp(-window_axis.before * stride, window_axis.stride * stride, shape, INT64)
        indices = _ADD_INDICES(indices, starts)
    return indices


@RULES.add(
    "MaxPool",
    types=FLOATS | NARROW,
    results=lambda op, operands: [type_of(operands, 0), INT64],
    limits=SPATIAL | {f"the Indices of a window of over {MOST_CELLS} cells": _has_many_cells},
)
def max_pool(op: Operation, x: Node) -> list[Node]:
    x, axes = cast(x, FLOAT), _ceiled_axes(op, x)
    peaks = _pooled(x, axes, lambda image, window: Pool("max", window)(image))
    return [peaks, _flat_indices(op, x, peaks, axes)] if any(op.outputs[1:]) else [peaks]


@RULES.add("MaxUnpool", needs_value=(2,), types=FLOATS | {INT64}, limits=SPATIAL)
def max_unpool(op: Operation, x: Node, indices: Node, extents: Node | None = None) -> Node:
    if indices.shape != x.shape:
        raise ModelError(f"values of shape {x.shape} cannot have indices of shape {indices.shape}")
    axes = zip(_window_axes(op, x, op.integers("kernel_shape")), x.shape[2:], strict=True)
    sizes = [(extent - 1) * axis.stride + axis.span - axis.before - axis.after for axis, extent in axes]
    shape = integers(extents) if extents else (*x.shape[:2], *sizes)
    zeros, flat = filled((math.prod(shape),), 0), Reshape((math.prod(x.shape),))
    return Reshape(shape)(indexing.elements(zeros, 0, flat(indices)).scatter(zeros, flat(x), wraps=False))


@RULES.add("AveragePool", limits=SPATIAL)
def mean_pool(op: Operation, x: Node) -> Node:
    average = partial(
        average_pool, count_padding=bool(op.integer("count_include_pad", 0)), ceil_mode=_ceils(op)
    )
    return _pooled(x, _pool_axes(op, x), average)


def whole_window_mean(op: Operation, x: Node) -> Node:
    return _pooled(x, _ceiled_axes(op, x), partial(average_pool, count_padding=True))
