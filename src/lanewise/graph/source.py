"""What an importer makes of a model file: its interface, and how to build its graph for given inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lanewise.graph.node import Array, DType, Node


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model. A dynamic dimension is its name, or None if it has none."""

    name: str
    shape: tuple[int | str | None, ...] | None  # None where the file does not even give the rank
    dtype: DType
    scale: float | None = None
    zero_point: int | None = None


@dataclass(frozen=True)
class Subgraph:
    """A run of native operators.

    `trace` takes one node per input and returns one per output. It is called again for each new input
    shape, so it must be quick and must reuse the Constant nodes that hold the weights. Inputs named in
    `by_value` decide shapes, indices or weights: they arrive as constants, and a new value is a new plan.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    trace: Callable[[Sequence[Node]], Sequence[Node]]
    by_value: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Fallback:
    """One operator that has no generated code."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    run: Callable[[Sequence[Array]], Sequence[Array]]
    operator: str
    label: str


Part = Subgraph | Fallback


@dataclass(frozen=True)
class Source:
    """A model, as parts that run in order and pass arrays to each other by name.

    Parts compute in float32 where the interface says float16. `optional_inputs` have defaults in the file;
    `parts` is told which of them the caller feeds.
    """

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    parts: Callable[[frozenset[str]], tuple[Part, ...]]
    optional_inputs: tuple[TensorInfo, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(
        default_factory=dict
    )  # who made it, as ONNX Runtime names the fields
