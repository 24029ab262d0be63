"""A node is one operator applied to other nodes, and stands for the one tensor that results."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lanewise.errors import ModelError
from lanewise.shapes.sizes import Dim, Shape, holds_sizes, specialise_within

Array = NDArray[Any]
DType = np.dtype[Any]
FLOAT: DType = np.dtype(np.float32)
UINT8: DType = np.dtype(np.uint8)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
Fact = TypeVar("Fact")

_LARGEST_KEY = 256  # nodes
_LARGEST_GROWTH = 1 << 27  # elements of a derived constant, beyond those that it is derived from
_MOST_IN_A_BYTE = 4  # elements, if they are packed
_origin: ContextVar[tuple[str, ...]] = ContextVar("origin", default=())


class Operator:  # not an ABC, which would make every isinstance() in the passes several times slower
    """Attributes, a shape rule and a NumPy meaning. Subclasses are frozen dataclasses."""

    moves_data: ClassVar[bool] = False  # every output element is a copy of an input element
    folds: ClassVar[bool] = True  # if its inputs are constant, so is its result

    @abstractmethod
    def shape(self, *inputs: "Node") -> Shape:
        """The result's shape. Raises ModelError for whatever would be unsafe to run."""

    @abstractmethod
    def evaluate(self, *inputs: Array) -> Array:
        """The NumPy meaning: the oracle of the tests, and the constant folder."""

    def dtype(self, *inputs: "Node") -> DType:
        return inputs[0].dtype

    @property
    def core(self) -> "Operator":
        """The operator whose geometry this one has."""
        return self

    def effort(self, node: "Node") -> Dim:
        """What `evaluate` costs in time or memory, as the number of elements of a copy that costs as much."""
        return math.prod(node.shape)

    def __call__(self, *inputs: "Node") -> "Node":
        return Node(self, inputs, self.shape(*inputs), self.dtype(*inputs), _origin.get())


class Node:
    """Immutable. One whose inputs are all constant is constant too, and is folded only on demand."""

    __slots__ = (
        "_key",
        "_key_size",
        "dtype",
        "inputs",
        "is_constant",
        "is_data",
        "op",
        "origin",
        "shape",
        "varies",
    )

    def __init__(
        self, op: Operator, inputs: tuple["Node", ...], shape: Shape, dtype: DType, origin: tuple[str, ...]
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        self.origin = origin  # the nodes of the model file that this one stands for
        self.is_constant: bool = op.folds
        self.is_data: bool = type(op) is Input  # whether it depends on the elements of an input
        for node in inputs:
            self.is_constant &= node.is_constant
            self.is_data |= node.is_data
        # Whether it is a constant only for one input shape.
        self.varies: bool = self.is_constant and (any(x.varies for x in inputs) or holds_sizes(op))
        self._key: Hashable = None
        self._key_size = 1

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"

    @property
    def rank(self) -> int:
        return len(self.shape)

    def value(self) -> Array:
        """A constant's elements. They are not kept: weights stay in memory only in packed form.

        If it `varies`, this specialises the sizes that it depends on.
        """
        if isinstance(self.op, Constant):
            return self.op.array
        self.check_effort()
        return evaluate([self], {})[0]

    def check_effort(self) -> None:
        """A few bytes of a file can describe a vast constant, which must be refused before it is made."""
        order = topological_order([self])
        arrays = [node.op.array for node in order if isinstance(node.op, Constant)]
        stored = sum([array.size * (_MOST_IN_A_BYTE if array.dtype == UINT8 else 1) for array in arrays])
        for node in order:
            if node.op.effort(node) > _LARGEST_GROWTH + stored:
                raise ModelError(f"a constant of shape {node.shape} is too large to fold")

    def key(self) -> Hashable:
        """Equal for constants that are derived in the same way from the same arrays.

        A long derivation goes by identity instead, as hashing it could take exponential time.
        Like `value`, it specialises sizes.
        """
        if self._key is None:
            for node in topological_order([self]):
                if node._key is None:
                    size = 1 + sum([source._key_size for source in node.inputs])
                    if isinstance(node.op, Constant):
                        node._key = node.op.key()
                    elif size > _LARGEST_KEY:
                        node._key = object()
                    else:
                        op = node._specialised_op() if node.varies else node.op
                        node._key_size, node._key = size, (op, *[source._key for source in node.inputs])
        return self._key

    def _specialised_op(self) -> Operator:
        with made_from(*self.origin):
            return specialise_within(self.op)

    def fact(self, function: Callable[[Array], Fact]) -> Fact:
        """`function` of a constant's elements. It is kept with the largest array that they derive from."""
        stored = [node.op for node in topological_order([self]) if isinstance(node.op, Constant)]
        facts = max(stored, key=lambda op: op.array.size).facts
        key = function, hash(self.key())  # the key itself would keep other arrays alive
        if key not in facts:
            facts[key] = function(self.value())
        return cast(Fact, facts[key])


@dataclass(frozen=True)
class Input(Operator):
    folds: ClassVar[bool] = False

    name: str
    extents: Shape
    element: DType = FLOAT

    def shape(self, *inputs: Node) -> Shape:
        return self.extents

    def dtype(self, *inputs: Node) -> DType:
        return self.element

    def evaluate(self, *inputs: Array) -> Array:
        raise ModelError(f"the value of input {self.name!r} is needed before it is known")


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Operator):
    array: Array
    facts: dict[Hashable, object] = field(default_factory=dict)

    def __repr__(self) -> str:
        return "Constant"

    def shape(self, *inputs: Node) -> Shape:
        return self.array.shape

    def dtype(self, *inputs: Node) -> DType:
        return self.array.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return self.array

    def key(self) -> Hashable:
        """Small arrays are made anew for each input shape, so they go by content; weights go by identity."""
        if self.array.nbytes > 1 << 14:
            return self
        return self.array.dtype, self.array.shape, self.array.tobytes()


def constant(value: ArrayLike, dtype: DType | None = None) -> Node:
    return Constant(np.asarray(value, dtype))()


def current_origin() -> tuple[str, ...]:
    return _origin.get()


class made_from:
    """A block whose new nodes, and whose errors, carry the names of these nodes of the model file."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def __enter__(self) -> None:
        self._token = _origin.set(self._names)

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        _origin.reset(self._token)
        if isinstance(error, ModelError) and self._names:
            error.args = (f"{self._names[0]}: {error}",)


def topological_order(results: Sequence[Node], skip_constants: bool = False) -> list[Node]:
    """Everything that `results` need, inputs first.

    A node's first input comes last among its inputs, so that the two can run as one step.
    """
    order: list[Node] = []
    expanded: dict[Node, bool] = {}
    pending = list(reversed(results))
    while pending:
        node = pending[-1]
        if skip_constants and node.is_constant:
            pending.pop()
        elif node not in expanded:
            expanded[node] = False
            pending += node.inputs
        elif not expanded[pending.pop()]:
            expanded[node] = True
            order.append(node)
    return order


def evaluate(results: Sequence[Node], known: dict[Node, Array]) -> list[Array]:
    """The NumPy meaning of `results`, given the arrays of their Input nodes."""
    order = topological_order(results)
    last_reader = {source: node for node in order for source in node.inputs}
    values, kept = dict(known), set(results)
    for node in order:
        if node not in values:
            values[node] = np.asarray(specialise_within(node.op).evaluate(*[values[x] for x in node.inputs]))
        for source in node.inputs:
            if last_reader[source] is node and source not in kept:
                values.pop(source, None)
    return [values[node] for node in results]


@dataclass(frozen=True)
class Graph:
    """A computation for inputs of given shapes, whose extents may be Sizes."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    def evaluate(self, *arrays: Array) -> list[Array]:
        return evaluate(self.outputs, dict(zip(self.inputs, arrays, strict=True)))
