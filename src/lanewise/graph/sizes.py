"""Extents, and which of them may differ on the next call."""

import math
from collections.abc import Callable
from typing import Any

Shape = tuple[int, ...]


def _keeping_mark(name: str) -> Callable[..., Any]:
    operation = getattr(int, name)

    def apply(size: int, other: object) -> Any:
        result = operation(size, other)
        return result if result is NotImplemented else Varying(result)

    return apply


class Varying(int):
    """An extent that the model declares dynamic, with the value that it has in this call.

    Arithmetic passes the mark on. A marked number may steer a plan but never the choice of a kernel, so a
    new size needs no new code. Losing the mark (`min`, `max`, `int`) can cost a compile, never a result.
    """

    __slots__ = ()

    __add__ = __radd__ = _keeping_mark("__add__")
    __mul__ = __rmul__ = _keeping_mark("__mul__")
    __sub__ = _keeping_mark("__sub__")
    __rsub__ = _keeping_mark("__rsub__")
    __floordiv__ = _keeping_mark("__floordiv__")
    __rfloordiv__ = _keeping_mark("__rfloordiv__")
    __mod__ = _keeping_mark("__mod__")
    __rmod__ = _keeping_mark("__rmod__")

    def __neg__(self) -> int:
        return Varying(-int(self))


def fixed(size: int) -> int | None:
    """The size if it is the same on every call."""
    return None if type(size) is Varying else size


def derived(size: int, *sources: int) -> int:
    """`size`, marked if any of the numbers that it was worked out from is."""
    return Varying(size) if Varying in map(type, sources) else size


def ceil_div(size: int, unit: int) -> int:
    return (size + (unit - 1)) // unit


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def kept_axis(old: Shape, axis: int, new: Shape) -> int | None:
    """Where an axis is found after a reshape, if it survives whole."""
    before, product = math.prod(old[:axis]), 1
    for position, extent in enumerate(new):
        if (
            product == before
            and extent == old[axis]
            and (fixed(extent) is None) == (fixed(old[axis]) is None)
        ):
            return position
        product *= extent
    return None


def same_shape(a: Shape, b: Shape) -> bool:
    """Equal, and not just because a dynamic extent happens to be one where the other broadcasts."""
    return a == b and all(type(x) is type(y) for x, y in zip(a, b, strict=True) if x == 1)
