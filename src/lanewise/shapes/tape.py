"""The arithmetic on a call's dimensions that planning did, as opcodes. `driver/tape.py` evaluates them.

Values are int64 or float64. The dimensions come first, and each operation adds one more. A guard that fails,
an overflow or an infinite result turns the call away, as planning would then go another way.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, NamedTuple, TypeVar, cast

T = TypeVar("T")

_PLAIN = frozenset({int, float, bool, str, type(None)})
LARGEST_EXACT = 1 << 53  # whole number that float64 holds, with all below it


class TapeOp(IntEnum):
    """The most frequent come first."""

    MULTIPLY = 0
    ADD = auto()
    CONSTANT = auto()  # its operands are the low and the high 32 bits
    FLOOR_DIVIDE = auto()
    SUBTRACT = auto()
    MIN = auto()
    MAX = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    DIFFERENT = auto()
    TO_FLOAT = auto()
    # These take floats.
    FLOAT_MULTIPLY = auto()
    FLOAT_ADD = auto()
    FLOAT_SUBTRACT = auto()
    FLOAT_DIVIDE = auto()
    FLOAT_MIN = auto()
    FLOAT_MAX = auto()
    FLOAT_LESS = auto()
    FLOAT_LESS_EQUAL = auto()
    FLOAT_EQUAL = auto()
    FLOAT_DIFFERENT = auto()
    FLOAT_FLOOR = auto()
    FLOAT_TO_FLOAT32 = auto()
    FLOAT_BITS = auto()


class TapeEntry(NamedTuple):
    opcode: TapeOp
    left: int  # positions among the values
    right: int


@dataclass(frozen=True)
class TapeValue:
    """A position among a tape's values."""

    index: int


@dataclass(frozen=True)
class Tape:
    dimensions: int
    entries: Sequence[TapeEntry]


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
