"""Writes the steps as the table that executable/table.py describes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.executable.table import ALIGNMENT, ARENA, FIRST_INPUT, SCRATCH, TASK_WORDS, StepInfo
from lanewise.graph.node import Array, DType
from lanewise.graph.sizes import Shape, round_up
from lanewise.kernels.kernel import Kernel
from lanewise.lowering.calls import Stage
from lanewise.lowering.views import Buffer
from lanewise.scheduling.arena import allocate
from lanewise.scheduling.steps import Step
from lanewise.targets import Target


@dataclass(frozen=True)
class Plan:
    target: Target
    table: Array
    kernels: tuple[Kernel, ...]
    constants: tuple[Buffer, ...]
    outputs: tuple[tuple[Shape, DType], ...]
    arena_bytes: int
    scratch_bytes: int  # for each thread
    threads: int
    steps: tuple[StepInfo, ...]
    passes: int = 1  # the table computes one such part of every input and output, and is walked for each

    @property
    def workspace_bytes(self) -> int:
        return self.arena_bytes + self.threads * self.scratch_bytes


def assemble(
    steps: Sequence[Step], inputs: int, outputs: Sequence[tuple[Shape, DType]], target: Target
) -> Plan:
    offsets, arena_bytes = allocate(steps)
    first_bases = {"scratch": SCRATCH, "input": FIRST_INPUT, "output": FIRST_INPUT + inputs}
    constants: dict[Hashable, tuple[int, Buffer]] = {}
    kernels: dict[Kernel, int] = {}

    def address_words(buffer: Buffer, offset: int) -> tuple[int, int]:
        if buffer.kind == "arena":
            return ARENA, offsets[buffer] + offset
        if buffer.kind == "constant":
            base = FIRST_INPUT + inputs + len(outputs) + len(constants)
            return constants.setdefault(buffer.key, (base, buffer))[0], offset
        return first_bases[buffer.kind] + buffer.position, offset

    table, infos = [0] * len(steps), []
    for number, step in enumerate(steps):
        entries = []
        for kernel, record in step.kernels:
            entries.append((kernels.setdefault(kernel, len(kernels)), len(table)))
            for word in record:
                if isinstance(word, int):
                    table.append(word)
                else:
                    table += address_words(*word)
        call_lists = [len(table)]
        for calls in step.calls:
            for call in calls:
                table += entries[call.kernel] + call[1:]
            call_lists.append(len(table))
        first_task, count = len(table), len(step.tasks)
        for images, groups, strip in step.tasks:
            table += images.start, images.stop, groups.start, groups.stop, *call_lists[strip : strip + 2]
        table[number], threads = len(table), max(min(step.threads, count), 1)
        table += threads, *[first_task + count * i // threads * TASK_WORDS for i in range(threads + 1)]
        infos.append(_describe(step, [kernel for kernel, _ in entries]))
    return Plan(
        target,
        np.array(table, np.int64),
        tuple(kernels),
        tuple([buffer for _, buffer in constants.values()]),
        tuple(outputs),
        arena_bytes,
        round_up(max([step.scratch_bytes for step in steps], default=0), ALIGNMENT),
        max([table[position] for position in table[: len(steps)]], default=1),
        tuple(infos),
    )


def _describe(step: Step, kernels: Sequence[int]) -> StepInfo:
    stages = [call for call in step.work if isinstance(call, Stage)]
    return StepInfo(
        nodes=tuple(dict.fromkeys([name for call in step.work for name in call.origin])),
        label=" + ".join([call.kernel.label for call in step.work]),
        kernels=tuple(kernels[: len(step.work)]),
        shape=tuple(map(int, step.views[0].shape)),
        multiply_adds=sum([call.multiply_adds for call in step.work]),
        bytes=sum([view.stored_bytes for view in step.views] + [stage.weight_bytes for stage in stages]),
        tasks=len(step.tasks),
    )
