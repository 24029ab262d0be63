"""Options in every spelling that callers use, checked. Each refusal names its argument."""

from collections.abc import Hashable, Mapping, Sequence
from reprlib import repr as brief
from typing import Any, TypeVar

import numpy as np

from lanewise.errors import InputError, refusing
from lanewise.graph.node import FLOAT, Array
from lanewise.graph.operators.arrays import Widths
from lanewise.graph.window import Window, WindowAxis
from lanewise.shapes.sizes import Dim, Shape

T = TypeVar("T")
Pair = int | Sequence[int]
Sides = int | Sequence[int] | Sequence[Sequence[int]]
Padding = Sides | str

_LARGEST = 1 << 24  # keeps every product of options within a machine word


def frozen(option: Any) -> Any:
    """Lists and arrays as tuples, which can be part of a key."""
    if isinstance(option, np.ndarray):
        option = option.tolist()
    if isinstance(option, list | tuple):
        return tuple(map(frozen, option))
    return option if isinstance(option, Hashable) else brief(option)  # text, which its check will refuse


def floats(name: str, value: Any) -> Array:
    if type(value) is np.ndarray and value.dtype is FLOAT:
        return value
    with refusing(f"{name} must be a float32 array", TypeError, ValueError, RuntimeError, raising=InputError):
        array = np.asarray(value)
    if array.dtype != FLOAT:
        found = array.dtype if array.ndim or array is value else type(value).__name__
        raise InputError(f"{name} must be a float32 array, not {found}")
    return array


def whole(name: str, value: Any, least: int, most: Dim = _LARGEST) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        raise InputError(f"{name} takes whole numbers from {least} to {most}, not {brief(value)}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if value not in (False, True):
        raise InputError(f"{name} must be True or False, not {brief(value)}")
    return bool(value)


def chosen(name: str, value: Any, table: Mapping[Any, T]) -> T:
    if frozen(value) not in table:
        raise InputError(f"{name} must be one of {', '.join(map(str, table))}; not {brief(value)}")
    return table[value]


def pair(name: str, value: Any, least: int = 1, most: int = _LARGEST) -> tuple[int, int]:
    match frozen(value):
        case (rows, columns):
            return whole(name, rows, least, most), whole(name, columns, least, most)
        case tuple():
            raise InputError(f"{name} must be an int or (h, w), not {brief(value)}")
        case both:
            return pair(name, (both, both), least, most)


def widths(name: str, value: Any, words: str = "") -> Widths:
    match frozen(value):
        case ((top, bottom), (left, right)) | (top, left, bottom, right):
            return pair(name, (top, bottom), 0), pair(name, (left, right), 0)
        case (rows, columns):
            return widths(name, (rows, columns, rows, columns))
        case tuple() | str():
            raise InputError(
                f"{name} must be {words}an int, (h, w), (top, left, bottom, right) or "
                f"((top, bottom), (left, right)); not {brief(value)}"
            )
        case every:
            return widths(name, (every, every))


def window(taps: Sequence[int], stride: Pair, padding: Padding, dilation: Pair) -> tuple[Window, bool]:
    """Also whether the padding is "same", which waits for the size of the image."""
    named = isinstance(padding, str) and padding.lower() in ("same", "valid")
    pads = widths("padding", 0 if named else padding, '"same", "valid", ')
    axes = zip(taps, pair("stride", stride), pair("dilation", dilation), pads, strict=True)
    window_axes = [WindowAxis(size, step, gap, *sides) for size, step, gap, sides in axes]
    return Window(*window_axes), named and str(padding).lower() == "same"


def fitted(name: str, window: Window, same: bool, size: Shape) -> Window:
    """The window over an image of this size. `name` is the argument that sets its taps."""
    if same:
        return Window(window.rows.same(size[0]), window.columns.same(size[1]))
    rows, columns = window.rows, window.columns
    height, width = rows.before + size[0] + rows.after, columns.before + size[1] + columns.after
    if height < rows.span or width < columns.span:
        raise InputError(
            f"{name} spans {rows.span}x{columns.span} pixels with its dilation, but x with its padding has "
            f"only {height}x{width}"
        )
    return window
