"""Checks the arrays that a caller passes against a model's interface."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from lanewise.api.frames import checked_frame
from lanewise.errors import InputError, refusing
from lanewise.graph.node import Array
from lanewise.program.ends import ROW_BYTES
from lanewise.program.interface import (
    DeclaredShapes,
    Interface,
    Ranges,
    TensorInfo,
    computed_type,
    fits,
    ranges_text,
)


def checked_feeds(interface: Interface, feeds: Mapping[str, Any]) -> dict[str, Array]:
    """Aligned arrays in C order, with 16-bit floats as float32."""
    inputs = interface.given_inputs
    if not isinstance(feeds, Mapping):
        raise InputError(f"expected a dict of arrays for {_names(inputs)}, not {type(feeds).__name__}")
    declared, arrays = interface.declared, {}
    for name in feeds:
        if name not in declared or name == ROW_BYTES:
            raise InputError(f"the model has no input {name!r}; it takes {_names(inputs)}")
        info, ranges = declared[name], interface.ranges.get(name)
        if info is interface.frame and (preprocess := interface.ends.preprocess):
            arrays[name], arrays[ROW_BYTES] = checked_frame(preprocess, _as_array(info, feeds[name]), ranges)
        else:
            arrays[name] = _checked(info, feeds[name], ranges)
    for info in inputs:
        if info.name not in arrays:
            raise InputError(f"input {info.name!r} is missing; the model takes {_names(inputs)}")
    return arrays


def checked_shapes(shapes: Any) -> DeclaredShapes:
    """As built-in values in one order, for the cache's key and for pickles."""
    if not isinstance(shapes, Mapping) or not all(isinstance(name, str) for name in shapes):
        raise InputError(f"shapes must be a dict from input name to shape, not {shapes!r}")
    checked = {}
    for name, shape in sorted(shapes.items()):
        extents = shape.tolist() if isinstance(shape, np.ndarray) else shape
        is_listed = isinstance(extents, Sequence) and not isinstance(extents, str | bytes)
        if not is_listed or not all(map(_is_extent, extents)):
            raise InputError(f"the shape of {name!r} must hold sizes, or None for an open one, not {shape!r}")
        checked[name] = tuple([int(extent) if isinstance(extent, Integral) else extent for extent in extents])
    return checked


def _is_extent(extent: Any) -> bool:
    if isinstance(extent, Integral):
        return not isinstance(extent, bool) and int(extent) >= 0
    return isinstance(extent, str | None)


def _names(infos: tuple[TensorInfo, ...]) -> str:
    return ", ".join(f"{info.name!r} ({info.dtype} {info.shape})" for info in infos) or "no inputs"


def _as_array(info: TensorInfo, value: Any) -> Array:
    what = f"input {info.name!r} must be a {info.dtype} array"
    with refusing(what, ValueError, TypeError, RuntimeError, raising=InputError):
        return np.asarray(value)


def _checked(info: TensorInfo, value: Any, ranges: Ranges | None) -> Array:
    array = value if type(value) is np.ndarray else _as_array(info, value)
    dtype = array.dtype
    if dtype != info.dtype and dtype.newbyteorder("=") != info.dtype:
        found = type(value).__name__ if dtype.kind == "O" else dtype
        raise InputError(
            f"input {info.name!r} must be a {info.dtype} array, not {found}; convert it with astype"
        )
    if ranges and not (array.ndim == len(ranges) and all(map(range.__contains__, ranges, array.shape))):
        raise InputError(
            f"input {info.name!r} has shape {array.shape}, but the model was compiled for "
            f"{ranges_text(ranges)}{_hint(array, info.shape or ())}"
        )
    if array.shape != info.shape and info.shape is not None and not fits(array.shape, info.shape):
        raise InputError(
            f"input {info.name!r} must have shape {info.shape}, not {array.shape}{_hint(array, info.shape)}"
        )
    flags, wanted = array.flags, computed_type(info.dtype)
    if flags.c_contiguous and flags.aligned and dtype == wanted:
        return array
    return np.array(array, wanted, order="C")


def _hint(array: Array, declared: tuple[int | str | None, ...]) -> str:
    if fits((1, *array.shape), declared):
        return ". Is the batch axis missing?"
    for layout, order in (("NHWC", (0, 3, 1, 2)), ("NCHW", (0, 2, 3, 1))):
        if array.ndim == 4 and fits(array.transpose(order).shape, declared):
            return f". Is the array {layout}? Then transpose{order} it."
    return ""
