"""ONNX's convolutions, pools and resizing."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from lanewise.errors import ModelError, UnsupportedError
from lanewise.graph import coordinates
from lanewise.graph.compositions import average_pool, ceiled
from lanewise.graph.coordinates import Coordinates, Rounding, Stretching
from lanewise.graph.node import FLOAT, Node, constant
from lanewise.graph.operators.movement import Broadcast, Reshape
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool
from lanewise.graph.sizes import Shape, ceil_div, larger, smaller, to_float32
from lanewise.graph.window import Slide, Window
from lanewise.importers.decompositions import cast
from lanewise.importers.dtypes import FLOATS, NARROW
from lanewise.importers.operation import Operation
from lanewise.importers.registry import Operands, Rules, operand
from lanewise.importers.resizing import Resizing
from lanewise.importers.shaping import axes_of, integers, numbers

RULES = Rules()
_ZERO = constant(0, FLOAT)
_COORDINATES: dict[str, Coordinates] = {
    "half_pixel": coordinates.half_pixel,
    "half_pixel_symmetric": coordinates.half_pixel_symmetric,
    "pytorch_half_pixel": coordinates.pytorch_half_pixel,
    "align_corners": coordinates.align_corners,
    "asymmetric": coordinates.asymmetric,
    "tf_half_pixel_for_nn": coordinates.tf_half_pixel_for_nn,
}
_ROUNDINGS: dict[str, Rounding] = {
    "round_prefer_floor": coordinates.round_prefer_floor,
    "round_prefer_ceil": coordinates.round_prefer_ceil,
    "floor": np.floor,
    "ceil": np.ceil,
}


def _is_volume(op: Operation, operands: Operands) -> bool:
    return len(op.integers("kernel_shape", ())) > 2 or any(x and (x.rank or 0) > 4 for x in operands)


PLANAR = {"three or more spatial axes": _is_volume}


def _per_axis(op: Operation, name: str, default: Shape) -> Shape:
    values = op.integers(name, default) or default
    if len(values) != len(default):
        raise ModelError(f"expected {len(default)} values in {name}, found {values}")
    return values


def _slides(op: Operation, x: Node, taps: Shape) -> list[Slide]:
    """With the explicit padding, whatever `auto_pad` says."""
    count = len(taps)
    if count > 2:
        raise UnsupportedError(f"a window of shape {taps} is not supported; state its kernel_shape")
    if x.rank != count + 2 or not count:
        raise ModelError(f"a window of shape {taps} needs an input of rank {count + 2}, found {x.shape}")
    ones, pads = (1,) * count, _per_axis(op, "pads", (0, 0) * count)
    strides, dilations = _per_axis(op, "strides", ones), _per_axis(op, "dilations", ones)
    return list(map(Slide, taps, strides, dilations, pads[:count], pads[count:]))


def _auto_pad(op: Operation) -> str:
    return op.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"


def _window(op: Operation, x: Node, taps: Shape) -> Window:
    slides, mode = _slides(op, x, taps), _auto_pad(op)
    if mode == "VALID":
        slides = [slide._replace(before=0, after=0) for slide in slides]
    elif mode != "NOTSET":
        slides = [s.same(extent, mode == "SAME_LOWER") for s, extent in zip(slides, x.shape[2:], strict=True)]
    return _planar(slides)


def _planar(slides: Sequence[Slide]) -> Window:
    return Window(*slides) if len(slides) == 2 else Window(columns=slides[0])


def as_image(x: Node) -> Node:
    """A signal is an image of one row."""
    return Reshape((*x.shape[:2], 1, x.shape[2]))(x) if x.rank == 3 else x


def shaped_like(x: Node, image: Node) -> Node:
    return Reshape((*image.shape[:2], image.shape[3]))(image) if x.rank == 3 else image


def _taps(op: Operation, weight: Node) -> Shape:
    taps = weight.shape[2:]
    if op.integers("kernel_shape", taps) != taps:
        raise ModelError(f"kernel_shape is {op.integers('kernel_shape')}, but the weights are {weight.shape}")
    return taps


def convolution_of(op: Operation, x: Node, weight: Node) -> Conv:
    return Conv(_window(op, x, _taps(op, weight)), op.integer("group", 1))


@RULES.add("Conv", known=(1, 2), limits=PLANAR)
def convolution(op: Operation, x: Node, weight: Node, bias: Node | None = None) -> Node:
    conv = convolution_of(op, x, weight)
    return shaped_like(x, conv(as_image(x), as_image(weight), bias or Broadcast(weight.shape[:1])(_ZERO)))


@RULES.add("ConvTranspose", known=(1, 2), limits=PLANAR)
def transposed_convolution(op: Operation, x: Node, weight: Node, bias: Node | None = None) -> Node:
    slides, mode, groups = _slides(op, x, _taps(op, weight)), _auto_pad(op), op.integer("group", 1)
    extras = _per_axis(op, "output_padding", (0,) * len(slides))
    sizes = op.integers("output_shape", ())[-len(slides) :]
    if min(*extras, *[min(slide.before, slide.after) for slide in slides]) < 0:
        raise ModelError("pads and output_padding must not be negative")
    for axis, (slide, extent, extra) in enumerate(zip(slides, x.shape[2:], extras, strict=True)):
        before, after = (0, 0) if mode == "VALID" else (slide.before, slide.after)
        if sizes or mode.startswith("SAME"):
            total = slide.span + extra - slide.stride
            total = total + extent * slide.stride - sizes[axis] if sizes else max(total, 0)
            before = larger(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        slides[axis] = slide._replace(before=before, after=after - extra)
    bias = bias or Broadcast((weight.shape[1] * groups,))(_ZERO)
    return shaped_like(x, ConvTranspose(_planar(slides), groups)(as_image(x), as_image(weight), bias))


def _ceils(op: Operation) -> bool:
    return bool(op.integer("ceil_mode", 0)) and not _auto_pad(op).startswith("SAME")


def _pool_window(op: Operation, x: Node) -> Window:
    """As in ONNX Runtime, a window that overhangs the input by less than a stride gives one output."""
    window = _window(op, x, op.integers("kernel_shape"))
    if _ceils(op):
        return window
    slides = []
    for slide, extent in zip(window, as_image(x).shape[2:], strict=True):
        padded = extent + slide.before + slide.after
        if padded < slide.span < padded + slide.stride:
            if op.version >= 19:  # since then, the overhang does not count towards an average's divisor
                slide = slide._replace(taps=ceil_div(int(padded), slide.dilation), stride=int(padded))
            else:
                slide = slide._replace(after=slide.after + slide.span - padded)
        slides.append(slide)
    return Window(*slides)


@RULES.add(
    "MaxPool",
    types=FLOATS | NARROW,
    limits=PLANAR | {"the Indices output": lambda op, operands: any(op.outputs[1:])},
)
def max_pool(op: Operation, x: Node) -> Node:
    window, image = _pool_window(op, x), as_image(cast(x, FLOAT))
    return shaped_like(x, Pool("max", ceiled(window, image) if _ceils(op) else window)(image))


@RULES.add("AveragePool", limits=PLANAR)
def mean_pool(op: Operation, x: Node) -> Node:
    window, count_padding = _pool_window(op, x), op.integer("count_include_pad", 0)
    return shaped_like(x, average_pool(as_image(x), window, bool(count_padding), _ceils(op)))


def _scaled(extent: int, scale: float) -> Stretching:
    if not 0 < scale < math.inf:
        raise ModelError(f"cannot resize by a factor of {scale}")
    return Stretching(extent, math.floor(to_float32(to_float32(scale) * to_float32(extent))), scale)


def _stretchings(op: Operation, x: Node, scales: Node | None, sizes: Node | None) -> list[Stretching]:
    axes = axes_of(op.integers("axes", tuple(range(x.rank))), x.rank)
    extents = [x.shape[axis] for axis in axes]
    given = [tensor for tensor in (scales, sizes) if tensor and 0 not in tensor.shape]
    if len(given) != 1 or given[0].shape != (len(axes),):
        raise ModelError(f"expected either {len(axes)} scales or {len(axes)} sizes")
    if given[0] is scales:
        found = map(_scaled, extents, numbers(scales))
    else:
        targets = integers(given[0])
        found = map(Stretching.to, extents, targets)
        policy = op.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        if policy != "stretch":
            scale = reduce(smaller if policy == "not_larger" else larger, [axis.scale for axis in found])
            rounded = [math.trunc(scale * extent + 0.5) for extent in extents]
            found = map(Stretching, extents, rounded, [scale] * len(axes))
    changed = dict(zip(axes, found, strict=True))
    return [changed.get(axis) or Stretching.to(extent, extent) for axis, extent in enumerate(x.shape)]


def _interpolates_integers(op: Operation, operands: Operands) -> bool:
    x = operand(operands, 0)
    return x is not None and x.dtype != FLOAT and op.attributes.get("mode", "nearest") != "nearest"


@RULES.add(
    "Resize",
    "Upsample",
    known=(1, 2, 3),
    types=FLOATS | NARROW,
    limits={
        "mode=cubic": lambda op, operands: op.attributes.get("mode") == "cubic",
        "antialias": lambda op, operands: op.integer("antialias", 0),
        "tf_crop_and_resize": lambda op, operands: (
            op.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        ),
        "linear interpolation of integers": _interpolates_integers,
    },
)
def resize(
    op: Operation, x: Node, second: Node | None = None, scales: Node | None = None, sizes: Node | None = None
) -> Node:
    """The second input is the scales before opset 11, and since then a region that only cropping reads."""
    linear = op.choice("mode", "nearest", "linear", "bilinear") != "nearest"
    if op.version < 11 or op.kind == "Upsample":
        axes = _stretchings(op, x, second or constant(op.array("scales")), None)
        if linear:
            return Resizing(coordinates.asymmetric, None)(x, axes)
        return Resizing(coordinates.old_nearest, np.floor)(x, axes)
    convention = _COORDINATES[op.choice("coordinate_transformation_mode", *_COORDINATES)]
    rounding = None if linear else _ROUNDINGS[op.choice("nearest_mode", *_ROUNDINGS)]
    return Resizing(convention, rounding)(x, _stretchings(op, x, scales, sizes))
