"""The arithmetic on a call's dimensions that planning did, as plain data that can be run for other ones."""

import ctypes
import math
import operator
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from lanewise.errors import reraise_from_signal_handler

T = TypeVar("T")

_PLAIN = frozenset({int, float, bool, str, type(None)})


def _floor(number: float, _: object) -> int:
    return math.floor(number)


def _float32(number: float, _: object) -> float:
    return ctypes.c_float(number).value


def _bits(number: float, _: object) -> int:
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


Arithmetic = Callable[[Any, Any], Any]
FUNCTIONS: dict[str, Arithmetic] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "min": min,
    "max": max,
    "floor": _floor,
    "float32": _float32,
    "bits": _bits,
    # Guards.
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}


@dataclass(frozen=True)
class Slot:
    """Stands for one of a tape's results."""

    index: int


@dataclass(frozen=True)
class Tape:
    """Positions count through the values: the dimensions, the constants, then each calculation's."""

    constants: tuple[float, ...]
    calculations: tuple[tuple[Arithmetic, int, int], ...]  # with the positions of the operands
    results: tuple[int, ...]

    def run(self, dimensions: Sequence[int]) -> list[Any] | None:
        """The results, or None if a guard fails: planning would then go another way."""
        values = [*dimensions, *self.constants]
        try:
            for function, left, right in self.calculations:
                value = function(values[left], values[right])
                if value is False:
                    return None
                values.append(value)
        except (OverflowError, ValueError) as error:  # a fraction has become infinite
            reraise_from_signal_handler(error)
            return None
        return [values[position] for position in self.results]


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


def filled_in(value: T, results: Sequence[Any]) -> T:
    return substituted(value, Slot, lambda slot: results[slot.index])
