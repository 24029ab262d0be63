"""Extents. One that may differ on the next call is a `Size`, and any other is an int.

Code treats the two alike, and so do annotations, which say `int` for both. A Size has its value in the call
that is being planned. Arithmetic on it is recorded, so that it can be done again for other dimensions. Every
way to learn about the value records a guard, which a later call must pass to use the same plan:

    size < 8, size == 1, bool(size), min, max   guard the outcome
    estimate(size)                              guards that the dimensions stay in their class
    int(size), range, hash, repr, NumPy         guard the value itself, so that a new one means a new plan
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from lanewise.shapes.functions import FUNCTIONS
from lanewise.shapes.recorder import Recorder
from lanewise.shapes.tape import Slot, substituted

Shape = tuple[int, ...]
Real = TypeVar("Real", int, float)
Holder = TypeVar("Holder")

_RELATIONS = ("<", "==")


def _recorded(function: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A method, and its reflection."""

    def method(size: Any, other: Any) -> Any:
        return _apply(function, size, other)

    def reflection(size: Any, other: Any) -> Any:
        return _apply(function, other, size)

    return method, reflection


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda size, *others: function(size._pinned(), *others)


class Size:
    """A whole number that depends on the dimensions, or a fraction such as a scale."""

    __slots__ = ("_name", "_position", "_recorder", "_value")

    def __init__(self, value: Any, recorder: Recorder | None = None, position: int = 0) -> None:
        self._value, self._recorder, self._position = value, recorder, position
        self._name = (recorder, position) if recorder else (type(value), value)  # hashing it pins nothing

    def _pinned(self) -> Any:
        return self._recorder.pinned(self._position) if self._recorder else self._value

    __add__, __radd__ = _recorded("+")
    __sub__, __rsub__ = _recorded("-")
    __mul__, __rmul__ = _recorded("*")
    __truediv__, __rtruediv__ = _recorded("/")
    __floordiv__, __rfloordiv__ = _recorded("//")
    __lt__, __gt__ = _recorded("<")
    __eq__ = _recorded("==")[0]

    def __le__(self, other: Any) -> bool:
        return not self > other and other == other  # NaN is in no order

    def __ge__(self, other: Any) -> bool:
        return not self < other and other == other

    def __bool__(self) -> bool:
        return not _apply("==", self, 0)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return _apply("max", self, -self)

    def __mod__(self, divisor: Any) -> Any:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: Any) -> Any:
        return dividend - dividend // self * self

    def __divmod__(self, divisor: Any) -> tuple[Any, Any]:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: Any) -> tuple[Any, Any]:
        return dividend // self, dividend % self

    def __floor__(self) -> Any:
        return self if type(self._value) is int else _apply("floor", self, 0)

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __trunc__(self) -> Any:
        return math.ceil(self) if self < 0 else math.floor(self)

    __int__, __index__, __float__ = _pinning(int), _pinning(operator.index), _pinning(float)
    __hash__, __repr__, __format__ = _pinning(hash), _pinning(repr), _pinning(format)
    __pow__, __round__ = _pinning(pow), _pinning(round)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._pinned(), dtype)


def _apply(function: str, a: Any, b: Any) -> Any:
    """Planning asks the same few things many times over, so the answers are kept."""
    recorder = (type(a) is Size and a._recorder) or (type(b) is Size and b._recorder)
    left = a if type(a) is int else _name_of(a)
    right = b if type(b) is int else _name_of(b)
    if left is None or right is None:
        return NotImplemented
    if not recorder:
        value = FUNCTIONS[function].value(_plain(a), _plain(b))
        return value if function in _RELATIONS else Size(value)
    answer = recorder.answers.get((function, left, right))
    if answer is None:
        answer = recorder.answers[function, left, right] = _answer(recorder, function, a, b)
    return answer


def _name_of(number: Any) -> object:
    if type(number) is Size:
        return number._name
    return (type(number), number) if isinstance(number, int | float | np.number) else None


def _answer(recorder: Recorder, function: str, a: Any, b: Any) -> Any:
    left, right = _position_in(recorder, a), _position_in(recorder, b)
    if function in _RELATIONS:
        return recorder.holds(function, left, right)
    position = recorder.apply(function, left, right)
    value = recorder.notes[position].value
    return value if recorder.is_constant(position) else Size(value, recorder, position)


def _plain(number: Any) -> Any:
    if type(number) is Size:
        return number._pinned()
    return int(number) if isinstance(number, int | np.integer) else float(number)


def _position_in(recorder: Recorder, number: Any) -> int:
    if type(number) is Size and number._recorder is recorder:
        return number._position
    return recorder.constant(_plain(number))


def dimension(recorder: Recorder, value: int) -> int:
    """A number that each call gives anew."""
    return cast(int, Size(value, recorder, recorder.dimension(value)))


def count_dimension(recorder: Recorder, value: int) -> int:
    """A number that an earlier part of the model has counted, such as that of its detections."""
    return cast(int, Size(value, recorder, recorder.count(value)))


def follows_count(number: Any) -> bool:
    """There may be a count for each of many classes, so a guard on one can mean a plan for each call."""
    recorder = type(number) is Size and number._recorder
    return bool(recorder and recorder.follows_count(number._position))


def surely_equal(a: int, b: int) -> bool:
    """`==`, for a shortcut that it is always right not to take. It puts no guard on a count."""
    return always_equal(a, b) if follows_count(a) or follows_count(b) else a == b


def magnitude(stride: int) -> int:
    """To sort by, where any order is right. It puts no guard on a count."""
    return estimate(abs(stride)) if follows_count(stride) else abs(stride)


def is_size(number: object) -> bool:
    return type(number) is Size


def fixed(size: int) -> int | None:
    """The size if it is the same on every call. Only such a one may shape a kernel's code."""
    return None if is_size(size) else size


def unfixed(number: Real) -> Real:
    """The same number, but no kernel's code will depend on it."""
    return number if is_size(number) else cast(Real, Size(number))


def estimate(number: Real) -> Real:
    """The amount in this call, which stands for its whole class.

    Which call that is depends on the order of calls, so it may decide nothing that changes a bit or a kernel.
    """
    size: Any = number
    if type(size) is Size:
        number = max(size._recorder.typical(size._position), 1) if size._recorder else size._value
    if follows_count(size):
        number = max(size._recorder.at_usual_counts(size._position), 1)
    return number


def peek(size: int) -> int:
    """The value in this call, with no guard. It may serve a check, but must decide nothing in a plan."""
    number: Any = size
    return cast(int, number._value) if type(number) is Size else size


def smaller(a: Real, b: Real) -> Real:
    """Unlike `min`, it does not ask which, and so needs no guard."""
    return cast(Real, _apply("min", a, b)) if a is not b and (is_size(a) or is_size(b)) else min(a, b)


def larger(a: Real, b: Real) -> Real:
    return cast(Real, _apply("max", a, b)) if a is not b and (is_size(a) or is_size(b)) else max(a, b)


def always_equal(a: int, b: int) -> bool:
    """Whether they are known to be equal at every size. A chance match is none, so it needs no guard."""
    difference: Any = a - b
    follows_a_dimension = is_size(difference) and difference._recorder
    if is_size(a) != is_size(b) or follows_a_dimension:
        return False
    return bool(difference == 0)


def to_float32(number: float) -> float:
    return cast(
        float, _apply("float32", number, 0) if is_size(number) else FUNCTIONS["float32"].value(number, 0)
    )


def float_bits(number: float) -> int:
    """Its bits as a float64, read as an int64. That is how a fraction gets into a plan's table."""
    return cast(int, _apply("bits", number, 0) if is_size(number) else FUNCTIONS["bits"].value(number, 0))


def holds_sizes(value: object) -> bool:
    return substituted(value, Size, lambda size: None) is not value


def concrete(value: Holder) -> Holder:
    """With each Size within as its value in this call, which is then guarded."""
    return substituted(value, Size, _plain)


def identity(value: object) -> object:
    """Equal for values that are equal at every size. Unlike the value itself, hashing it pins nothing."""
    return substituted(value, Size, lambda size: size._name)


def slot_of(size: int, recorder: Recorder) -> Slot:
    return recorder.slot(_position_in(recorder, size))


def with_slots(value: Holder, recorder: Recorder) -> Holder:
    """With each Size within as a Slot of the recorder's tape."""
    return substituted(value, Size, lambda size: slot_of(size, recorder))


def ceil_div(size: int, unit: int) -> int:
    return (size + (unit - 1)) // unit


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def kept_axis(old: Shape, axis: int, new: Shape) -> int | None:
    """Where an axis is found after a reshape, if it survives whole."""
    before, product = math.prod(old[:axis]), 1
    for position, extent in enumerate(new):
        if is_size(extent) == is_size(old[axis]) and extent == old[axis] and product == before:
            return position
        product *= extent
    return None


def same_shape(a: Shape, b: Shape) -> bool:
    """Equal, and not just because a dynamic extent happens to be one where the other broadcasts."""
    if len(a) != len(b):
        return False
    pairs = list(zip(a, b, strict=True))
    if any(not (is_size(x) or is_size(y)) and x != y for x, y in pairs):  # first, since it needs no guard
        return False
    return not any(is_size(x) != is_size(y) and 1 in (fixed(x), fixed(y)) for x, y in pairs) and a == b
