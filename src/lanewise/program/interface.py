"""What a caller sees of a model."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from lanewise.graph.node import FLOAT, Array, DType
from lanewise.program.ends import FRAME, NO_ENDS, ROW_BYTES, Ends

DeclaredShape = tuple[int | str | None, ...] | None  # None where the file does not even give the rank
DeclaredShapes = Mapping[str, tuple[int | str | None, ...]]  # by the name of an input
Ranges = tuple[range, ...]  # the extents that an input may have, along each axis


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model. A dynamic dimension is its name, or None if it has none."""

    name: str
    shape: DeclaredShape
    dtype: DType
    scale: float | None = None
    zero_point: int | None = None


def computed_type(dtype: DType) -> DType:
    """A program holds both 16-bit floats as float32. bfloat16 goes by its name, as NumPy alone lacks it."""
    return FLOAT if dtype.type.__name__ in ("float16", "bfloat16") else dtype


def fits(shape: tuple[int | str | None, ...], declared: tuple[int | str | None, ...]) -> bool:
    if len(shape) != len(declared):
        return False
    for axis, wanted in enumerate(declared):  # each new shape comes here, and a generator is slower
        if shape[axis] != wanted and isinstance(wanted, int):
            return False
    return True


def ranges_text(ranges: Ranges) -> str:
    """As `--shape` takes them, with both ends included."""
    ends = [(x[0], x[-1], x.step)[: 1 if len(x) == 1 else 2 if x.step == 1 else 3] for x in ranges]
    return ",".join([":".join(map(str, numbers)) for numbers in ends])


@dataclass(frozen=True, eq=False)
class Variable:
    """State: a hidden input, and the hidden output that takes its place in the next call of a stream."""

    name: str  # the same in all signatures of a file
    input: str
    output: str
    initial: Array
    is_resource: bool = False  # in TFLite's words; otherwise it is a variable tensor


@dataclass(frozen=True)
class Interface:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    _: KW_ONLY
    optional_inputs: tuple[TensorInfo, ...] = ()  # they have defaults in the file
    state: tuple[Variable, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)  # who made it, in ONNX Runtime's words
    ranges: Mapping[str, Ranges] = field(default_factory=dict)  # by input, if it was compiled ahead of time
    ends: Ends = NO_ENDS
    picture: TensorInfo | None = None  # the input that a frame replaces. A compiled file does not keep it.

    @cached_property
    def given_inputs(self) -> tuple[TensorInfo, ...]:
        """Those that a caller gives."""
        return tuple([info for info in self.inputs if info.name != ROW_BYTES])

    @cached_property
    def frame(self) -> TensorInfo | None:
        """The input that takes a frame, if there is a `Preprocess`. It is the first."""
        return self.inputs[0] if self.ends.preprocess else None

    @cached_property
    def declared(self) -> dict[str, TensorInfo]:
        """Every input by name, optional or not."""
        return {info.name: info for info in self.inputs + self.optional_inputs}

    def shapes_of(self, inputs: Iterable[str]) -> list[DeclaredShape]:
        """The declared shapes of these inputs of the program, which may include state."""
        shapes = {name: info.shape for name, info in self.declared.items()}
        shapes |= {variable.input: variable.initial.shape for variable in self.state}
        shapes[FRAME] = self.frame.shape if self.frame else None
        return [shapes[name] for name in inputs]

    @property
    def state_inputs(self) -> frozenset[str]:
        return frozenset([variable.input for variable in self.state])
