"""A node of a model file in either format, and the rule that turns it into nodes of the graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from inspect import CO_VARARGS
from typing import Any, TypeVar

import numpy as np

from lanewise.errors import LanewiseError, ModelError
from lanewise.graph.node import FLOAT, Array, DType, Node

T = TypeVar("T")

BOOL: DType = np.dtype(bool)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOATS = frozenset({FLOAT})
NARROW: frozenset[DType] = frozenset(map(np.dtype, ("int8", "uint8", "int16", "uint16")))
EXACT = FLOATS | NARROW | {BOOL}  # float32, in which generated code computes, holds each of their values
NATIVE = EXACT | {INT32, INT64}
NUMBERS = NATIVE | {np.dtype(name) for name in ("float16", "float64", "uint32", "uint64")}


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Whatever a file's content makes a library raise reaches the user as a ModelError."""
    try:
        yield
    except (LanewiseError, ImportError):
        raise
    except Exception as error:
        raise ModelError(f"{what} ({type(error).__name__}: {error})") from error


@dataclass(slots=True, eq=False)
class Operation:
    """Tensors go by name. An empty name is an omitted input, or an output that nothing reads."""

    kind: str
    label: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    version: int = 0

    def _attribute(self, name: str, kind: type[T], default: T | None) -> T:
        value = self.attributes.get(name, default)
        if not isinstance(value, kind):
            raise ModelError(f"attribute {name!r} {'is missing' if value is None else 'has the wrong type'}")
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        return self._attribute(name, int, default)

    def integers(self, name: str, default: tuple[int, ...] | None = None) -> tuple[int, ...]:
        return self._attribute(name, tuple, default)

    def number(self, name: str, default: float | None = None) -> float:
        return self._attribute(name, float, default)

    def array(self, name: str, default: Array | None = None) -> Array:
        return self._attribute(name, np.ndarray, default)

    def choice(self, name: str, *options: str) -> str:
        """A text attribute, whose default is the first option."""
        value = self._attribute(name, str, options[0])
        if value not in options:
            raise ModelError(f"{name} is {value!r}; expected one of {', '.join(options)}")
        return value


@dataclass(frozen=True, slots=True)
class Operand:
    """What is known of a tensor before any input shape is."""

    dtype: DType
    rank: int | None = None
    constant: Node | None = None  # if the file fixes its value
    is_data: bool = True  # false if the inputs' shapes are enough to work it out
    is_index: bool = False  # an arg-reduction's result, which float32 holds exactly


Operands = Sequence[Operand | None]
Limit = Callable[[Operation, Operands], object]
Build = Callable[..., Node | Sequence[Node]]
B = TypeVar("B", bound=Build)


@dataclass(frozen=True)
class Rule:
    """`build` takes the Operation, then a node per input (None if omitted), and returns the results.

    Its signature says how many inputs there may be. It may hold an integer result as float32.
    """

    build: Build
    known: tuple[int, ...] = ()  # inputs whose values `build` needs
    measured: tuple[int, ...] = ()  # inputs of which it needs only the shape or type
    types: frozenset[DType] = FLOATS  # of the run-time data that it takes
    folds: bool = False  # whether it also takes constants of other types
    finds_index: bool = False
    main: int = 0  # the input whose type the results have, unless `results` says otherwise
    results: Callable[[Operation, Operands], Sequence[DType]] | None = None
    limits: Mapping[str, Limit] = field(default_factory=dict)  # cases that are not native, by name

    def check_arity(self, operation: Operation) -> None:
        code, inputs = self.build.__code__, operation.inputs
        most = code.co_argcount - 1
        least = most - len(self.build.__defaults__ or ())
        if len(inputs) < least or not all(inputs[:least]):
            raise ModelError(f"needs {least} inputs, but has {sum(map(bool, inputs[:least]))}")
        if len(inputs) > most and not code.co_flags & CO_VARARGS:
            raise ModelError(f"takes at most {most} inputs, but has {len(inputs)}")

    def objection(self, operation: Operation, operands: Operands) -> str | None:
        """Why this operation cannot be built, in words that follow the operator's name."""
        data = [x for i, x in enumerate(operands) if x and x.is_data and i not in self.known + self.measured]
        if data or not self.folds:
            for operand in (*operands[self.main : self.main + 1], *data):
                if operand and operand.dtype not in self.types:
                    return f"on {operand.dtype}"
        for limit, applies in self.limits.items():
            if applies(operation, operands):
                return f"with {limit}"
        return None


class Rules(dict[str, Rule]):
    def add(self, *kinds: str, **properties: Any) -> Callable[[B], B]:
        """A decorator that makes a function the rule of these operators."""

        def register(build: B) -> B:
            self.update(dict.fromkeys(kinds, Rule(build, **properties)))
            return build

        return register


def always(*dtypes: DType) -> Callable[[Operation, Operands], Sequence[DType]]:
    return lambda operation, operands: dtypes


def operand(operands: Operands, position: int) -> Operand | None:
    return operands[position] if position < len(operands) else None


def type_of(operands: Operands, position: int, default: DType = FLOAT) -> DType:
    found = operand(operands, position)
    return found.dtype if found else default
