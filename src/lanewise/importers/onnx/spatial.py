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


def _slides(op: Operation, x: Node, taps: FixedShape) -> list[WindowAxis]:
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


def _padded_slides(op: Operation, x: Node, taps: FixedShape) -> list[WindowAxis]:
    slides, mode = _slides(op, x, taps), _auto_pad(op)
    if mode == "VALID":
        slides = [slide._replace(before=0, after=0) for slide in slides]
    elif mode != "NOTSET":
        slides = [s.same(extent, mode == "SAME_LOWER") for s, extent in zip(slides, x.shape[2:], strict=True)]
    return slides


def _planar(slides: Sequence[WindowAxis]) -> Window:
    if len(slides) > 2:
        raise UnsupportedError(f"{len(slides)} spatial axes are not supported; state the kernel_shape")
    return Window(*slides) if len(slides) == 2 else Window(columns=slides[0])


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
    return Conv(_planar(_padded_slides(op, x, _taps(op, weight))), op.integer("group", 1))


@RULES.add("Conv", needs_value=(1, 2), limits=SPATIAL)
def convolution(op: Operation, x: Node, weight: Node, bias: Node | None = None) -> Node:
    bias = bias or Broadcast(weight.shape[:1])(_ZERO)
    if x.rank == 5:
        slides = _padded_slides(op, x, _taps(op, weight))
        return volumes.convolution(x, weight, bias, slides, op.integer("group", 1))
    return shaped_like(x, convolution_of(op, x, weight)(as_image(x), as_image(weight), bias))


@RULES.add("ConvTranspose", needs_value=(1, 2), limits=SPATIAL)
def transposed_convolution(op: Operation, x: Node, weight: Node, bias: Node | None = None) -> Node:
    slides, mode, groups = _slides(op, x, _taps(op, weight)), _auto_pad(op), op.integer("group", 1)
    extras = _per_axis(op, "output_padding", (0,) * len(slides))
    sizes = op.integers("output_shape", ())[-len(slides) :]
    if min(*extras, *[min(slide.before, slide.after) for slide in slides]) < 0:
        raise ModelError("pads and output_padding must not be negative")
    for axis, (slide, extent, extra) in enumerate(zip(slides, x.shape[2:], extras, strict=True)):
        before, after = (0, 0) if mode == "VALID" else (slide.before, slide.after)
        if sizes or mode.startswith("SAME"):
            total: Dim = slide.span + extra - slide.stride
            total = total + extent * slide.stride - sizes[axis] if sizes else max(total, 0)
            before = larger(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        slides[axis] = slide._replace(before=before, after=after - extra)
    bias = bias or Broadcast((weight.shape[1] * groups,))(_ZERO)
    if x.rank == 5:
        return volumes.transposed_convolution(x, weight, bias, slides, groups)
    return shaped_like(x, ConvTranspose(_planar(slides), groups)(as_image(x), as_image(weight), bias))


def _ceils(op: Operation) -> bool:
    return bool(op.integer("ceil_mode", 0)) and not _auto_pad(op).startswith("SAME")


def _pool_slides(op: Operation, x: Node) -> list[WindowAxis]:
    """As in ONNX Runtime, a window that overhangs the input by less than a stride gives one output."""
    declared = _padded_slides(op, x, op.integers("kernel_shape"))
    if _ceils(op):
        return declared
    slides = []
    for slide, extent in zip(declared, x.shape[2:], strict=True):
        padded = extent + slide.before + slide.after
        if padded < slide.span < padded + slide.stride:
            if op.version >= 19:  # since then, the overhang does not count towards an average's divisor
                slide = slide._replace(
                    taps=ceil_div(specialise(padded), slide.dilation), stride=specialise(padded)
                )
            else:
                slide = slide._replace(after=slide.after + slide.span - padded)
        slides.append(slide)
    return slides


def _ceiled_slides(op: Operation, x: Node) -> list[WindowAxis]:
    """With `ceil_mode` turned into padding."""
    slides = _pool_slides(op, x)
    return list(map(WindowAxis.ceiled, slides, x.shape[2:])) if _ceils(op) else slides


def _pooled(x: Node, slides: Sequence[WindowAxis], planar: Callable[[Node, Window], Node]) -> Node:
    if x.rank == 5:
        return volumes.pool(x, slides, planar)
    return shaped_like(x, planar(as_image(x), _planar(slides)))


def _has_many_cells(op: Operation, operands: Operands) -> bool:
    return any(op.outputs[1:]) and math.prod(op.integers("kernel_shape", ())) > MOST_CELLS


def _flat_indices(op: Operation, x: Node, peaks: Node, slides: Sequence[WindowAxis]) -> Node:
    """The index of each window's first cell, plus the distance from there to its peak."""
    spatial = range(2, x.rank)
    order = (0, 1, *(reversed(spatial) if op.integer("storage_order", 0) else spatial))
    strides = [
        math.prod([x.shape[later] for later in order[order.index(axis) + 1 :]]) for axis in range(x.rank)
    ]

    def distance(cell: tuple[int, ...]) -> Node:
        steps = zip(cell, slides, strides[2:], strict=True)
        elements = sum([tap * slide.dilation * stride for tap, slide, stride in steps])
        check_table(elements)  # float32 must hold it
        return tensor_of([elements], (1,) * x.rank, FLOAT)

    indices = cast(first_peaks(x, peaks, slides, distance), INT64)
    for axis, (slide, count, stride) in enumerate(
        zip([WindowAxis(), WindowAxis(), *slides], peaks.shape, strides, strict=True)
    ):
        shape = (count, *[1] * (x.rank - 1 - axis))
        starts = ramp(-slide.before * stride, slide.stride * stride, shape, INT64)
        indices = _ADD_INDICES(indices, starts)
    return indices


@RULES.add(
    "MaxPool",
    types=FLOATS | NARROW,
    results=lambda op, operands: [type_of(operands, 0), INT64],
    limits=SPATIAL | {f"the Indices of a window of over {MOST_CELLS} cells": _has_many_cells},
)
def max_pool(op: Operation, x: Node) -> list[Node]:
    x, slides = cast(x, FLOAT), _ceiled_slides(op, x)
    peaks = _pooled(x, slides, lambda image, window: Pool("max", window)(image))
    return [peaks, _flat_indices(op, x, peaks, slides)] if any(op.outputs[1:]) else [peaks]


@RULES.add("MaxUnpool", needs_value=(2,), types=FLOATS | {INT64}, limits=SPATIAL)
def max_unpool(op: Operation, x: Node, indices: Node, extents: Node | None = None) -> Node:
    if indices.shape != x.shape:
        raise ModelError(f"values of shape {x.shape} cannot have indices of shape {indices.shape}")
    axes = zip(_slides(op, x, op.integers("kernel_shape")), x.shape[2:], strict=True)
    sizes = [(extent - 1) * slide.stride + slide.span - slide.before - slide.after for slide, extent in axes]
    shape = integers(extents) if extents else (*x.shape[:2], *sizes)
    zeros, flat = filled((math.prod(shape),), 0), Reshape((math.prod(x.shape),))
    return Reshape(shape)(indexing.elements(zeros, 0, flat(indices)).scatter(zeros, flat(x), wraps=False))


@RULES.add("AveragePool", limits=SPATIAL)
def mean_pool(op: Operation, x: Node) -> Node:
    average = partial(
        average_pool, count_padding=bool(op.integer("count_include_pad", 0)), ceil_mode=_ceils(op)
    )
    return _pooled(x, _pool_slides(op, x), average)


def whole_window_mean(op: Operation, x: Node) -> Node:
    return _pooled(x, _ceiled_slides(op, x), partial(average_pool, count_padding=True))
