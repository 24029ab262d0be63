"""The arithmetic on a call's dimensions that planning did, as opcodes. `driver/tape.py` evaluates them.

Values are int64 or float64. The dimensions come first, and each operation adds one more. A guard that fails,
an overflow or an infinite result turns the call away, as planning would then go another way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from itertools import chain
from typing import NamedTuple

LARGEST_EXACT = 1 << 53  # whole number that float64 holds, with all below it


class TapeOp(IntEnum):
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

    @property
    def words(self) -> list[int]:
        """As the interpreter reads it. A tape without entries has none."""
        return [self.dimensions, *chain(*self.entries)] if self.entries else []
