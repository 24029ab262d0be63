"""ONNX's Resize and Upsample."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph import coordinates
from lanewise.graph.coordinates import Coordinates, Filter, ResizeAxis, Rounding
from lanewise.graph.expression import X, call
from lanewise.graph.node import FLOAT, INT32, DType, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.tables import ceil, floor
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.compositions.resizing import Resizing, filtered
from lanewise.importers.compositions.shaping import axes_of, integers, numbers
from lanewise.importers.dtypes import FLOATS, NARROW
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules, type_of
from lanewise.shapes.sizes import Dim, Real, larger, smaller, to_float32

RULES = Rules()
_COORDINATES: dict[str, Coordinates] = {
    "half_pixel": coordinates.HALF_PIXEL,
    "half_pixel_symmetric": coordinates.HALF_PIXEL_SYMMETRIC,
    "pytorch_half_pixel": coordinates.PYTORCH_HALF_PIXEL,
    "align_corners": coordinates.ALIGN_CORNERS,
    "asymmetric": coordinates.ASYMMETRIC,
    "tf_half_pixel_for_nn": coordinates.TF_HALF_PIXEL_FOR_NN,
}
_ROUNDINGS: dict[str, Rounding] = {
    "round_prefer_floor": coordinates.round_prefer_floor,
    "round_prefer_ceil": coordinates.round_prefer_ceil,
    "floor": floor,
    "ceil": ceil,
}


def _scaled(extent: Dim, scale: Real) -> ResizeAxis:
    if not 0 < scale < math.inf:
        raise ModelError(f"cannot resize by a factor of {scale}")
    return ResizeAxis(extent, math.floor(to_float32(to_float32(scale) * to_float32(extent))), scale)


def _resize_axes(op: Operation, x: Node, scales: Node | None, sizes: Node | None) -> list[ResizeAxis]:
    axes = axes_of(op.integers("axes", tuple(range(x.rank))), x.rank)
    extents = [x.shape[axis] for axis in axes]
    given = [tensor for tensor in (scales, sizes) if tensor and 0 not in tensor.shape]
    if len(given) != 1 or given[0].shape != (len(axes),):
        raise ModelError(f"expected either {len(axes)} scales or {len(axes)} sizes")
    if given[0] is scales:
        found = map(_scaled, extents, numbers(scales))
    else:
        targets = integers(given[0])
        found = map(ResizeAxis.to, extents, targets)
        policy = op.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        if policy != "stretch":
            scale = reduce(smaller if policy == "not_larger" else larger, [axis.scale for axis in found])
            rounded = [math.trunc(scale * extent + 0.5) for extent in extents]
            found = map(ResizeAxis, extents, rounded, [scale] * len(axes))
    changed = dict(zip(axes, found, strict=True))
    return [changed.get(axis) or ResizeAxis.to(extent, extent) for axis, extent in enumerate(x.shape)]


def _whole(x: Node, dtype: DType) -> Node:
    """Rounded half up, and saturated."""
    if dtype == FLOAT:
        return x
    limits = np.iinfo(dtype)
    return Map(call("saturate", call("floor", X + 0.5), limits.min, limits.max), dtype)(x)


def _has_filter(op: Operation) -> bool:
    return op.attributes.get("mode") == "cubic" or bool(op.integer("antialias", 0))


def _filtered(op: Operation, x: Node, axes: Sequence[ResizeAxis], convention: Coordinates) -> Node:
    """As in Pillow and ONNX Runtime, antialiased integers go columns first, and each axis rounds."""
    cubic = op.number("cubic_coeff_a", -0.75) if op.attributes["mode"] == "cubic" else None
    antialias = bool(op.integer("antialias", 0))
    filter = Filter(cubic, antialias, bool(op.integer("exclude_outside", 0)))
    changed = [position for position, axis in enumerate(axes) if axis.changes]
    dtype, rounds_each = x.dtype, antialias and x.dtype != FLOAT
    for position in reversed(changed) if rounds_each else changed:
        x = filtered(x, position, axes[position], filter, convention)
        if rounds_each or position == changed[-1]:
            x = _whole(x, dtype)
    return x


@RULES.add(
    "Resize",
    "Upsample",
    needs_value=(1, 2, 3),
    types=FLOATS | NARROW | {INT32},
    exact_types=True,
    limits={
        "tf_crop_and_resize": lambda op, operands: (
            op.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        ),
        "cubic or antialiased int32": lambda op, operands: type_of(operands, 0) == INT32 and _has_filter(op),
    },
)
def resize(
    op: Operation, x: Node, second: Node | None = None, scales: Node | None = None, sizes: Node | None = None
) -> Node:
    """The second input is the scales before opset 11, and since then a region that only cropping reads.

    As in ONNX Runtime, linear interpolation of integers is cut towards zero.
    """
    mode = op.choice("mode", "nearest", "linear", "bilinear", "cubic")
    if op.version < 11 or op.kind == "Upsample":
        axes = _resize_axes(op, x, second or constant(op.array("scales")), None)
        if mode == "nearest":
            return Resizing(coordinates.OLD_NEAREST, floor)(x, axes)
        convention = coordinates.ASYMMETRIC
    else:
        axes = _resize_axes(op, x, scales, sizes)
        convention = _COORDINATES[op.choice("coordinate_transformation_mode", *_COORDINATES)]
        if mode == "nearest":
            return Resizing(convention, _ROUNDINGS[op.choice("nearest_mode", *_ROUNDINGS)])(x, axes)
    if _has_filter(op):
        return _filtered(op, x, axes, convention)
    if x.dtype.itemsize == 1 and x.rank == 4 and axes[1].changes:
        convention = coordinates.in_fixed_point(convention)
    if x.dtype == INT32:
        changes = any(axis.changes for axis in axes)
        return cast(Resizing(convention, None)(cast(x, FLOAT), axes), INT32) if changes else x
    return cast(Resizing(convention, None)(x, axes), x.dtype)
