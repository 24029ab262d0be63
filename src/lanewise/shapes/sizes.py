"""Extents. A `Dim` is an int if it is the same on every call, and otherwise a `Size`.

A Size has its value in the call that is being planned. Arithmetic on it is recorded, so that it can be done
again for other dimensions. To learn about the value records a guard, which a later call must pass to use the
same plan. Whatever shapes a kernel's code is annotated `int`. A Size never turns into one by itself, and it
has no hash.

    to                                  use                        which guards
    compute                             + - * //, smaller, larger  nothing
    tell an int from a Size             fixed, holds_sizes         nothing
    keep an int out of a kernel's code  unfixed                    nothing
    take a shortcut that is optional    always_equal               nothing
    check a plan, or word an error      peek, str, repr            nothing
    decide                              < == bool, min, max        the outcome
    weigh costs                         estimate                   that the dimensions stay in their bucket
    get an int, for range or NumPy      specialise                 the value: each new one needs a new plan

`specialise_within` and `key_of` are for the Sizes within a tuple or a dataclass: the second guards nothing.
`matching.py` compares whole shapes.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias, TypeVar, overload

import numpy as np

from lanewise.shapes.functions import FUNCTIONS
from lanewise.shapes.nested import substituted
from lanewise.shapes.recorder import Recorder
from lanewise.shapes.tape import Tape, TapeValue

Holder = TypeVar("Holder")

_RELATIONS = ("<", "==")


class _Arithmetic(Protocol):
    """The result is a plain number if the dimensions cancel."""

    @overload
    def __call__(self, other: "Dim", /) -> "Dim": ...
    @overload
    def __call__(self, other: float, /) -> "Real": ...


def _recorded(function: str) -> tuple[Any, Any]:
    """A method, and its reflection."""

    def method(size: "Size", other: object) -> Any:
        return applied(function, size, other)

    def reflection(size: "Size", other: object) -> Any:
        return applied(function, other, size)

    return method, reflection


_TrueDivision: TypeAlias = Callable[["Size", "Real"], "Real"]
_Relation: TypeAlias = Callable[["Size", "Real"], bool]
_arithmetic: Callable[[str], tuple[_Arithmetic, _Arithmetic]] = _recorded
_division: Callable[[str], tuple[_TrueDivision, _TrueDivision]] = _recorded
_relation: Callable[[str], tuple[_Relation, _Relation]] = _recorded


class Size:
    """A number that depends on the dimensions. It is whole as a `Dim`, and may be a fraction as a `Real`."""

    __slots__ = ("_name", "_position", "_recorder", "_value")
    __array_ufunc__ = None  # or NumPy would compute with it as an object

    def __init__(self, value: float, recorder: Recorder | None = None, position: int = 0) -> None:
        self._value, self._recorder, self._position = value, recorder, position
        self._name = (recorder, position) if recorder else (type(value), value)  # hashing it guards nothing

    def _specialised(self) -> float:
        return self._recorder.specialise(self._position) if self._recorder else self._value

    __add__, __radd__ = _arithmetic("+")
    __sub__, __rsub__ = _arithmetic("-")
    __mul__, __rmul__ = _arithmetic("*")
    __floordiv__, __rfloordiv__ = _arithmetic("//")
    __truediv__, __rtruediv__ = _division("/")
    __lt__, __gt__ = _relation("<")

    def __eq__(self, other: object) -> bool:
        outcome: bool = applied("==", self, other)
        return outcome

    def __le__(self, other: "Real") -> bool:
        return not self > other and other == other  # NaN is in no order

    def __ge__(self, other: "Real") -> bool:
        return not self < other and other == other

    def __bool__(self) -> bool:
        return not applied("==", self, 0)

    def __neg__(self) -> "Dim":
        return self * -1

    def __abs__(self) -> "Dim":
        return larger(self, -self)

    def __mod__(self, divisor: "Dim") -> "Dim":
        return self - self // divisor * divisor

    def __rmod__(self, dividend: "Dim") -> "Dim":
        return dividend - dividend // self * self

    def __divmod__(self, divisor: "Dim") -> tuple["Dim", "Dim"]:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: "Dim") -> tuple["Dim", "Dim"]:
        return dividend // self, dividend % self

    def __floor__(self) -> "Dim":
        floor: Dim = self if type(self._value) is int else applied("floor", self, 0)
        return floor

    def __ceil__(self) -> "Dim":
        return -math.floor(-self)

    def __trunc__(self) -> "Dim":
        return math.ceil(self) if self < 0 else math.floor(self)

    def __repr__(self) -> str:
        return repr(self._value)

    def __format__(self, spec: str) -> str:
        return format(self._value, spec)


Dim: TypeAlias = int | Size
Real: TypeAlias = float | Size  # such as a scale
Shape: TypeAlias = tuple[Dim, ...]
FixedShape: TypeAlias = tuple[int, ...]
_Compared = TypeVar("_Compared", int, Dim, Real)


def applied(function: str, a: Any, b: Any) -> Any:
    """One of `FUNCTIONS`. Planning asks the same few things many times over, so the answers are kept."""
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
    left, right = position_in(recorder, a), position_in(recorder, b)
    if function in _RELATIONS:
        return recorder.holds(function, left, right)
    position = recorder.apply(function, left, right)
    value = recorder.notes[position].value
    return value if recorder.is_constant(position) else Size(value, recorder, position)


def _plain(number: Any) -> Any:
    if type(number) is Size:
        return number._specialised()
    return int(number) if isinstance(number, int | np.integer) else float(number)


def position_in(recorder: Recorder, number: Any) -> int:
    if type(number) is Size and number._recorder is recorder:
        return number._position
    return recorder.constant(_plain(number))


def dimension(recorder: Recorder, value: int) -> Size:
    """A number that each call gives anew."""
    return Size(value, recorder, recorder.dimension(value))


def count_dimension(recorder: Recorder, value: int) -> Size:
    """A number that an earlier part of the model has counted, such as that of its detections."""
    return Size(value, recorder, recorder.count(value))


def given_dimension(recorder: Recorder, value: int) -> Size:
    """A number in the data, and not an extent."""
    return Size(value, recorder, recorder.given(value))


def follows_given(number: Real) -> bool:
    if type(number) is Size and number._recorder:
        return number._recorder.follows_given(number._position)
    return False


def follows_count(number: Real) -> bool:
    """A detector may have a count for each label, so a guard on one can mean a plan for each call."""
    if type(number) is Size and number._recorder:
        return number._recorder.follows_count(number._position)
    return False


def fixed(size: Dim) -> int | None:
    """The size if it is the same on every call. Only such a one may shape a kernel's code."""
    return None if isinstance(size, Size) else size


def holds_sizes(value: object) -> bool:
    return substituted(value, Size, lambda size: None) is not value


def unfixed(number: Real) -> Size:
    """The same number, but no kernel's code will depend on it."""
    return number if isinstance(number, Size) else Size(number)


@overload
def specialise(value: Dim) -> int: ...
@overload
def specialise(value: float) -> float: ...
@overload
def specialise(value: Iterable[Dim]) -> FixedShape: ...
def specialise(value: Real | Iterable[Dim]) -> float | FixedShape:
    """The value in this call. The plan will serve no other."""
    if isinstance(value, Size):
        return value._specialised()
    return tuple([specialise(size) for size in value]) if isinstance(value, Iterable) else value


def specialise_within(value: Holder) -> Holder:
    """With each Size in its tuples and dataclasses specialised."""
    return substituted(value, Size, _plain)


def specialised_by(size: Dim) -> list[str]:
    """The nodes of the model that have so far specialised it, or a number that follows from it."""
    return size._recorder.specialised_by(size._position) if isinstance(size, Size) and size._recorder else []


@overload
def estimate(number: Dim) -> int: ...
@overload
def estimate(number: float) -> float: ...
def estimate(number: Real) -> float:
    """The amount in this call, which stands for its whole bucket.

    Which call that is depends on the order of calls, so it may decide nothing that changes a bit or a kernel.
    """
    if not isinstance(number, Size):
        return number
    recorder, position = number._recorder, number._position
    if recorder is None:
        return number._value
    typical = recorder.typical(position)
    return max(recorder.at_usual_counts(position) if recorder.follows_count(position) else typical, 1)


@overload
def peek(number: Dim) -> int: ...
@overload
def peek(number: float) -> float: ...
def peek(number: Real) -> float:
    """The value in this call, with no guard. It may serve a check, but must decide nothing in a plan."""
    return number._value if isinstance(number, Size) else number


class _Extreme(Protocol):
    def __call__(self, a: _Compared, b: _Compared, /) -> _Compared: ...


def _extreme(function: str) -> _Extreme:
    of_numbers = FUNCTIONS[function].value

    def extreme(a: Real, b: Real) -> Any:
        varies = a is not b and (type(a) is Size or type(b) is Size)
        return applied(function, a, b) if varies else of_numbers(a, b)

    return extreme


# Unlike `min` and `max`, they do not ask which, and so need no guard.
smaller, larger = _extreme("min"), _extreme("max")


def always_equal(a: Dim, b: Dim) -> bool:
    """Whether they are known to be equal at every size. A chance match is none, so it needs no guard."""
    difference = a - b
    follows_a_dimension = isinstance(difference, Size) and difference._recorder
    if isinstance(a, Size) != isinstance(b, Size) or follows_a_dimension:
        return False
    return bool(difference == 0)


def to_float32(x: Real) -> Real:
    rounded: Real = applied("float32", x, 0) if isinstance(x, Size) else FUNCTIONS["float32"].value(x, 0)
    return rounded


def float_bits(x: Real) -> Dim:
    """Its bits as a float64, read as an int64. That is how a fraction gets into a plan's table."""
    bits: Dim = applied("bits", x, 0) if isinstance(x, Size) else FUNCTIONS["bits"].value(x, 0)
    return bits


def key_of(value: object) -> object:
    """Equal for values that are equal at every size. Unlike the value itself, hashing it guards nothing."""
    return substituted(value, Size, lambda size: size._name)


def tape_of(recorder: Recorder, results: Iterable[Real]) -> tuple[Tape, Callable[[Real], TapeValue]]:
    """The tape that checks the guards and computes these results, and where it leaves each."""
    tape, places = recorder.tape([position_in(recorder, size) for size in results])
    return tape, lambda size: places[position_in(recorder, size)]


@overload
def ceil_div(size: int, unit: int) -> int: ...
@overload
def ceil_div(size: Dim, unit: Dim) -> Dim: ...
def ceil_div(size: Dim, unit: Dim) -> Dim:
    return (size + (unit - 1)) // unit


@overload
def round_up(size: int, unit: int) -> int: ...
@overload
def round_up(size: Dim, unit: Dim) -> Dim: ...
def round_up(size: Dim, unit: Dim) -> Dim:
    return ceil_div(size, unit) * unit
