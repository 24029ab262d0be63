"""What the compiler makes of a plan and of a model. It is all plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.executable.table import StepInfo
from lanewise.graph.node import Array, DType
from lanewise.program.source import Interface
from lanewise.shapes.sizes import Shape
from lanewise.shapes.tape import Tape
from lanewise.targets import Target


@dataclass(frozen=True)
class CompiledPlan:
    """A plan whose kernels have become code, and whose constants are packed."""

    target: Target
    table: Array
    code: Mapping[str, bytes]  # by symbol: ELF objects, or LLVM IR for the exporter, which links first
    kernels: tuple[str, ...]  # symbols, as the table numbers them
    walk: str  # the symbol of the function that walks the table
    serve: str | None  # that of the workers' loop, if there is work for workers
    constants: tuple[Array, ...]
    inputs: tuple[tuple[Shape, DType], ...]
    outputs: tuple[tuple[Shape, DType], ...]
    arena_bytes: int
    scratch_bytes: int  # for each thread
    threads: int
    steps: Sequence[StepInfo]
    passes: int  # the table computes one such part of every input and output, and is walked for each
    checks: tuple[tuple[str, str], ...] = ()  # that kernels make: the node, and the text of the error

    @property
    def workspace_bytes(self) -> int:
        return self.arena_bytes + self.threads * self.scratch_bytes


@dataclass(frozen=True)
class Template:
    """A compiled plan for all the dimensions that pass the guards of its tape."""

    blank: CompiledPlan  # with a Slot for each size outside the table
    tape: Tape
    gaps: Array  # two rows: places in the table, and which of the tape's first results go there


class Wiring(NamedTuple):
    """All of a subgraph but its operators."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    by_value: tuple[str, ...]
    counted: tuple[str, ...]


@dataclass(frozen=True)
class CompiledPart:
    """A template of one part of a model, and what it takes to call the model without reading its files."""

    interface: Interface
    digests: Mapping[str | None, str]  # of its files, by the names that it gives them; None is the model
    parts: tuple[Wiring, ...] | None  # None if there are fallbacks or loops, which only the files describe
    position: int  # among the subgraphs, those in loops too
    signature: str  # of the inputs that the template takes
    template: Template
