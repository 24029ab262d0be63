"""What an importer makes of a model file: its interface, and how to build its graph for given inputs."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, TypeVar

from lanewise.graph.node import Array, DType, Node

_MOST_DIMENSIONS = 8

DeclaredShapes = Mapping[str, tuple[int | str | None, ...]]  # by the name of an input


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model. A dynamic dimension is its name, or None if it has none."""

    name: str
    shape: tuple[int | str | None, ...] | None  # None where the file does not even give the rank
    dtype: DType
    scale: float | None = None
    zero_point: int | None = None


def fits(shape: tuple[int | str | None, ...], declared: tuple[int | str | None, ...]) -> bool:
    return len(shape) == len(declared) and all(
        found == wanted or not isinstance(wanted, int) for found, wanted in zip(shape, declared, strict=True)
    )


@dataclass(frozen=True)
class Subgraph:
    """A run of native operators.

    `trace` takes one node per input and returns one per output. It is called again for each new class of
    sizes, so it must reuse the Constant nodes that hold the weights. Inputs named in `by_value` decide
    shapes, indices or weights. They arrive as constants, and a new value needs a new plan unless the input
    `holds_dimensions`.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    trace: Callable[[Sequence[Node]], Sequence[Node]]
    by_value: frozenset[str] = frozenset()
    counted: frozenset[str] = frozenset()  # inputs whose dimensions follow from a count, as of NonZero


def holds_dimensions(array: Array) -> bool:
    """Whether an input that goes by value is a few integers, such as a shape or a count."""
    return array.dtype.kind == "i" and array.itemsize >= 4 and array.size <= _MOST_DIMENSIONS


@dataclass(frozen=True)
class Fallback:
    """One operator that has no generated code."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    run: Callable[[Sequence[Array]], Sequence[Array]]
    operator: str
    label: str


@dataclass(frozen=True)
class Loop:
    """Parts that run over and over.

    `trips` is given all arrays by name, and a counter that the loops of a call share. It yields whenever it
    has put the inputs of one more trip among the arrays, and adds the loop's outputs at the end.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    body: tuple["Part", ...]
    trips: Callable[[dict[str, Array], Iterator[int]], Iterator[None]]
    label: str


Part = Subgraph | Fallback | Loop
Kind = TypeVar("Kind", Subgraph, Fallback)


@dataclass(frozen=True)
class Interface:
    """What a caller sees of a model."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    _: KW_ONLY
    optional_inputs: tuple[TensorInfo, ...] = ()  # they have defaults in the file
    metadata: Mapping[str, str] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)  # who made it, in ONNX Runtime's words
    has_state: bool = False  # its own engine would carry values between calls, where ours start from zero

    @property
    def declared(self) -> dict[str, TensorInfo]:
        """Every input by name, optional or not."""
        return {info.name: info for info in self.inputs + self.optional_inputs}


@dataclass(frozen=True)
class Source(Interface):
    """A model, as parts that run in order and pass arrays to each other by name.

    Parts compute in float32 where the interface says float16. `parts` is told which optional inputs the
    caller feeds.
    """

    parts: Callable[[frozenset[str]], tuple[Part, ...]]

    @property
    def interface(self) -> Interface:
        """Without the parts, which keep the parsed file alive."""
        return Interface(**{item.name: getattr(self, item.name) for item in fields(Interface)})


def parts_of_kind(kind: type[Kind], parts: Sequence[Part]) -> Iterator[Kind]:
    """Those in loops too."""
    for part in parts:
        if isinstance(part, Loop):
            yield from parts_of_kind(kind, part.body)
        elif isinstance(part, kind):
            yield part


def running_parts(
    parts: Sequence[Part], values: dict[str, Array], counter: Iterator[int] | None = None
) -> Iterator[tuple[Subgraph | Fallback, list[Array]]]:
    """Yields each part that one call runs, with its inputs. Those of a loop come once for each trip.

    The caller adds that part's outputs to `values` before it asks for the next. A subgraph's inputs are
    aligned and in C order, as generated code expects, whatever made them.
    """
    for part in parts:
        if isinstance(part, Loop):
            counter = counter or itertools.count(1)
            for _ in part.trips(values, counter):
                yield from running_parts(part.body, values, counter)
        elif isinstance(part, Subgraph):
            yield part, [_in_c_order(values, name) for name in part.inputs]
        else:
            yield part, [values[name] for name in part.inputs]


def _in_c_order(values: dict[str, Array], name: str) -> Array:
    """A copy takes the array's place, so that a loop makes it only once."""
    flags = values[name].flags
    if not (flags.c_contiguous and flags.aligned):
        values[name] = values[name].copy(order="C")
    return values[name]
