"""What the compiler makes of a plan and of a model. It is all plain data."""

from collections.abc import Mapping
from dataclasses import dataclass

from lanewise.executable.table import StepInfo
from lanewise.graph.node import Array, DType
from lanewise.graph.sizes import Shape
from lanewise.graph.source import Interface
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
    input_count: int
    outputs: tuple[tuple[Shape, DType], ...]
    arena_bytes: int
    scratch_bytes: int  # for each thread
    threads: int
    steps: tuple[StepInfo, ...]
    passes: int  # the table computes one such part of every input and output, and is walked for each

    @property
    def workspace_bytes(self) -> int:
        return self.arena_bytes + self.threads * self.scratch_bytes


@dataclass(frozen=True)
class CompiledModel:
    """A model of fixed shapes whose work is all in one plan, unless optional inputs are fed."""

    interface: Interface
    digests: Mapping[str | None, str]  # of its files, by the names that it gives them; None is the model
    inputs: tuple[str, ...]  # the names of the plan's inputs
    outputs: tuple[str, ...]
    plan: CompiledPlan
