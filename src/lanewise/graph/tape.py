"""The arithmetic on a call's dimensions that planning did, as plain data that can be run for other ones."""

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "min": min,
    "max": max,
    # These ignore their second operand.
    "floor": lambda x, _: math.floor(x),
    "float32": lambda x, _: ctypes.c_float(x).value,
    # Guards.
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}


class Calculation(NamedTuple):
    """Its operands are positions among the values: the dimensions, the constants, then each result."""

    function: str
    left: int
    right: int


@dataclass(frozen=True)
class Slot:
    """Stands for one of a tape's results."""

    index: int


@dataclass(frozen=True)
class Tape:
    constants: tuple[float, ...]
    calculations: tuple[Calculation, ...]
    results: tuple[int, ...]

    def run(self, dimensions: Sequence[int]) -> list[Any] | None:
        """The results, or None if a guard fails: planning would then go another way."""
        values = [*dimensions, *self.constants]
        try:
            for function, left, right in self.calculations:
                value = FUNCTIONS[function](values[left], values[right])
                if value is False:
                    return None
                values.append(value)
        except (OverflowError, ValueError):  # a fraction has become infinite
            return None
        return [values[position] for position in self.results]


def substituted(value: T, kind: type, function: Callable[[Any], Any]) -> T:
    """With `function` of each `kind` within tuples and dataclasses. The same object if it holds none."""
    found: Any = value
    if type(found) is kind:
        found = function(found)
    elif isinstance(found, tuple):
        items = [item if type(item) is int else substituted(item, kind, function) for item in found]
        if any(map(operator.is_not, items, found)):
            found = getattr(found, "_make", tuple)(items)
    elif is_dataclass(found) and not isinstance(found, type):
        fields = {name: getattr(found, name) for name in found.__dataclass_fields__}
        fields = {name: substituted(old, kind, function) for name, old in fields.items()}
        if changed := {name: new for name, new in fields.items() if new is not getattr(found, name)}:
            found = replace(found, **changed)
    result: T = found
    return result


def filled_in(value: T, results: Sequence[Any]) -> T:
    return substituted(value, Slot, lambda slot: results[slot.index])
