"""Finds the Sizes that lie within tuples and dataclasses."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")
_PLAIN = frozenset({int, float, bool, str, type(None)})


def substituted(value: T, kind: type, function: Callable[[Any], Any]) -> T:
    """With `function` of each `kind` within tuples and dataclasses. The same object if it holds none."""
    if type(value) is kind:
        return cast(T, function(value))
    is_tuple = isinstance(value, tuple)
    names = () if is_tuple else getattr(type(value), "__dataclass_fields__", ())
    parts = cast(Any, value) if is_tuple else [getattr(value, name) for name in names]
    new = [part if type(part) in _PLAIN else substituted(part, kind, function) for part in parts]
    if all(map(operator.is_, new, parts)):
        return value
    if is_tuple:
        return cast(T, getattr(value, "_make", tuple)(new))
    return type(value)(**dict(zip(names, new, strict=True)))
