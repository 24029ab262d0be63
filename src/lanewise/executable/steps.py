"""What profiles and `lanewise inspect` say of a plan's steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

Amount = TypeVar("Amount")  # a Dim in a plan, an int or a TapeValue in a template, and an int in a call
Other = TypeVar("Other")


@dataclass(frozen=True)
class StepInfo(Generic[Amount]):
    """What a step does, for people."""

    nodes: tuple[str, ...]
    label: str
    kernels: tuple[int, ...]  # positions in the plan's kernels
    shape: tuple[Amount, ...]
    products: tuple[tuple[str, Amount], ...]  # each arithmetic, and its multiply-adds
    bytes: Amount  # read and written outside scratch
    tasks: int
    notes: tuple[str, ...]  # why a method or a rewrite was not used

    @property
    def amounts(self) -> list[Amount]:
        return [*self.shape, *[count for _, count in self.products], self.bytes]

    def converted(self, function: Callable[[Amount], Other]) -> "StepInfo[Other]":
        return StepInfo(
            nodes=self.nodes,
            label=self.label,
            kernels=self.kernels,
            shape=tuple(map(function, self.shape)),
            products=tuple([(arithmetic, function(count)) for arithmetic, count in self.products]),
            bytes=function(self.bytes),
            tasks=self.tasks,
            notes=self.notes,
        )

    @property
    def arithmetic(self) -> str:
        return " + ".join([arithmetic for arithmetic, _ in self.products])

    @property
    def multiply_adds(self: "StepInfo[int]") -> int:
        return sum([count for _, count in self.products])
