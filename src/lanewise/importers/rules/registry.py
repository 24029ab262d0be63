"""Import rules, which turn a file's operations into nodes of the graph, and the table that holds them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import CO_VARARGS
from typing import Any, TypeVar

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, DType, Node
from lanewise.importers.dtypes import FLOATS
from lanewise.importers.rules.operation import Operation


@dataclass(frozen=True, slots=True)
class OperandInfo:
    """What is known of a tensor before any input shape is."""

    dtype: DType
    rank: int | None = None
    constant: Node | None = None  # if the file fixes its value
    is_data: bool = True  # whether it depends on the values of the model's inputs, not only their shapes

    @classmethod
    def of_constant(cls, node: Node) -> "OperandInfo":
        return cls(node.dtype, node.rank, constant=node, is_data=False)


Operands = Sequence[OperandInfo | None]
Limit = Callable[[Operation, Operands], object]
Build = Callable[..., Node | Sequence[Node]]
B = TypeVar("B", bound=Build)


@dataclass(frozen=True)
class ImportRule:
    """`build` takes the Operation, then a node per input (None if omitted), and returns the results.

    Its signature says how many inputs there may be. It may hold an integer result as float32.
    """

    build: Build
    needs_value: Collection[int] = ()  # inputs whose values `build` needs
    # Those of `needs_value` that, for this operation, may be run-time data after all.
    may_be_dynamic: Callable[[Operation, Operands], Collection[int]] = lambda operation, operands: ()
    needs_shape: Collection[int] = ()  # inputs of which it needs only the shape or type
    zero_points: Collection[int] = ()  # inputs that, if omitted, are a zero of the main input's type
    types: frozenset[DType] = FLOATS  # of the run-time data that it takes
    folds: bool = False  # whether it takes other types too, when no input is run-time data
    exact_types: bool = False  # whether it needs integers in their own type, never held as float32
    main: int = 0  # the input whose type the results have, unless `results` says otherwise
    results: Callable[[Operation, Operands], Sequence[DType]] | None = None
    limits: Mapping[str, Limit] = field(default_factory=dict)  # cases that are not native, by name
    # For results whose shape depends on the data. `build` then gives a count, and tensors with room for the
    # largest count. They are the inputs of this second rule, which runs once the count is known.
    counted: "ImportRule | None" = None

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
        computed_on = [
            x for i, x in enumerate(operands) if i not in self.needs_value and i not in self.needs_shape
        ]
        data = [x for x in computed_on if x and x.is_data]
        if data or not self.folds:
            for checked in (operand(operands, self.main), *data):
                if checked and checked.dtype not in self.types:
                    return f"on {checked.dtype}"
        for limit, applies in self.limits.items():
            if applies(operation, operands):
                return f"with {limit}"
        return None


@dataclass(slots=True, eq=False)
class Synthesised(Operation):
    """An operation that an importer has made, with a rule of its own. Its kind is only for messages."""

    rule: ImportRule = field(kw_only=True)


class Rules(dict[str, ImportRule]):
    def of(self, operation: Operation) -> ImportRule | None:
        return operation.rule if isinstance(operation, Synthesised) else self.get(operation.kind)

    def add(self, *kinds: str, **properties: Any) -> Callable[[B], B]:
        """A decorator that makes a function the rule of these operators."""

        def register(build: B) -> B:
            self.update(dict.fromkeys(kinds, ImportRule(build, **properties)))
            return build

        return register


def always(*dtypes: DType) -> Callable[[Operation, Operands], Sequence[DType]]:
    """The `results` of a rule whose result types do not depend on its inputs."""
    return lambda operation, operands: dtypes


def operand(operands: Operands, position: int) -> OperandInfo | None:
    return operands[position] if position < len(operands) else None


def type_of(operands: Operands, position: int, default: DType = FLOAT) -> DType:
    found = operand(operands, position)
    return found.dtype if found else default
