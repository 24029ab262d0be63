"""Checks the arrays that a caller passes against a model's interface."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.errors import InputError
from lanewise.graph.node import FLOAT, Array
from lanewise.graph.source import Source, TensorInfo


def checked_feeds(source: Source, feeds: Mapping[str, Any]) -> dict[str, Array]:
    """Aligned arrays in C order, with float16 as float32."""
    if not isinstance(feeds, Mapping):
        raise InputError(f"expected a dict of arrays for {_names(source.inputs)}, not {type(feeds).__name__}")
    arrays = {
        info.name: _checked(info, feeds[info.name])
        for info in (*source.inputs, *source.optional_inputs)
        if info.name in feeds
    }
    if len(arrays) < len(feeds):
        unknown = next(name for name in feeds if name not in arrays)
        raise InputError(f"the model has no input {unknown!r}; it takes {_names(source.inputs)}")
    for info in source.inputs:
        if info.name not in arrays:
            raise InputError(f"input {info.name!r} is missing; the model takes {_names(source.inputs)}")
    return arrays


def _names(infos: tuple[TensorInfo, ...]) -> str:
    return ", ".join(f"{info.name!r} ({info.dtype} {info.shape})" for info in infos) or "no inputs"


def fits(shape: tuple[int, ...], declared: tuple[int | str | None, ...]) -> bool:
    return len(shape) == len(declared) and all(
        found == wanted or not isinstance(wanted, int) for found, wanted in zip(shape, declared, strict=True)
    )


def _checked(info: TensorInfo, value: Any) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"input {info.name!r} must be a {info.dtype} array: {error}") from None
    if array.dtype != info.dtype and array.dtype.newbyteorder("=") != info.dtype:
        found = array.dtype if array.dtype != object else type(value).__name__
        raise InputError(
            f"input {info.name!r} must be a {info.dtype} array, not {found}; convert it with astype"
        )
    if array.shape != info.shape and info.shape is not None and not fits(array.shape, info.shape):
        raise InputError(
            f"input {info.name!r} must have shape {info.shape}, not {array.shape}{_hint(array, info.shape)}"
        )
    return _native(array, FLOAT if info.dtype == np.float16 else info.dtype)


def _hint(array: Array, declared: tuple[int | str | None, ...]) -> str:
    if fits((1, *array.shape), declared):
        return ". Is the batch axis missing?"
    for layout, order in (("NHWC", (0, 3, 1, 2)), ("NCHW", (0, 2, 3, 1))):
        if array.ndim == 4 and fits(array.transpose(order).shape, declared):
            return f". Is the array {layout}? Then transpose{order} it."
    return ""


def _native(array: Array, dtype: np.dtype[Any]) -> Array:
    """The array itself if generated code can read it, else a copy."""
    flags = array.flags
    return (
        array
        if flags.c_contiguous and flags.aligned and array.dtype == dtype
        else np.array(array, dtype, order="C")
    )
