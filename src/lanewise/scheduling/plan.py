"""Writes the steps as the table that executable/table.py describes."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce

from lanewise.executable.steps import StepInfo
from lanewise.executable.table import (
    ALIGNMENT,
    ARENA,
    FIRST_INPUT,
    HEAD_WORDS,
    MOST_STAGES,
    NOTE_BYTES,
    SCRATCH,
    STEP_WORDS,
    Callee,
    ChainHead,
    Link,
    StepEntry,
    TableHead,
    TaskEntry,
)
from lanewise.graph.node import DType
from lanewise.kernels.arguments import Address
from lanewise.kernels.kernel import Kernel
from lanewise.lowering.calls import Stage
from lanewise.lowering.views import Buffer
from lanewise.scheduling.arena import allocate
from lanewise.scheduling.steps import Step, TableCall
from lanewise.shapes.sizes import Dim, Shape, fixed, larger, round_up, specialise
from lanewise.targets import Target


@dataclass(frozen=True)
class Plan:
    """Its numbers are Sizes where they depend on the dimensions."""

    target: Target
    words: Sequence[Dim]  # of the table
    kernels: tuple[Kernel, ...]
    constants: tuple[Buffer, ...]
    inputs: tuple[tuple[Shape, DType], ...]
    outputs: tuple[tuple[Shape, DType], ...]
    arena_bytes: Dim
    scratch_bytes: Dim  # for each thread
    threads: int
    steps: tuple[StepInfo[Dim], ...]
    images: Dim = 1  # if more, the table computes one image of every input and output, and is walked for each
    checks: tuple[tuple[str, str], ...] = ()  # that kernels make: the node, and the text of the error

    @property
    def workspace_bytes(self) -> Dim:
        return self.arena_bytes + self.threads * self.scratch_bytes


def assemble(
    steps: Sequence[Step],
    inputs: Sequence[tuple[Shape, DType]],
    outputs: Sequence[tuple[Shape, DType]],
    target: Target,
) -> Plan:
    checks = {
        buffer: (call.origin[0] if call.origin else call.kernel.label, str(buffer.key))
        for step in steps
        if any(buffer.kind == "fault" for buffer in step.buffers)
        for call in step.work
        for buffer in call.buffers
        if buffer.kind == "fault"
    }
    offsets, arena_bytes = allocate(steps, round_up(len(checks) * NOTE_BYTES, ALIGNMENT))
    offsets |= {buffer: number * NOTE_BYTES for number, buffer in enumerate(checks)}
    first_bases = {"scratch": SCRATCH, "input": FIRST_INPUT, "output": FIRST_INPUT + len(inputs)}
    constants: dict[Hashable, tuple[int, Buffer]] = {}
    kernels: dict[Kernel, int] = {}
    table: list[Dim] = [0] * (HEAD_WORDS + len(steps) * STEP_WORDS)
    entries: list[StepEntry[int]] = []
    tasks: list[TaskEntry[Dim]] = []

    def address_words(buffer: Buffer, offset: Dim) -> tuple[Dim, Dim]:
        if buffer.kind in ("arena", "fault"):
            return ARENA, offsets[buffer] + offset
        if buffer.kind == "constant":
            base = FIRST_INPUT + len(inputs) + len(outputs) + len(constants)
            return constants.setdefault(buffer.key, (base, buffer))[0], offset
        return first_bases[buffer.kind] + buffer.position, offset

    def link(call: TableCall) -> Link[Dim]:
        """Writes the call's record into the table."""
        callee: Callee[Dim] = Callee(kernels.setdefault(call.kernel, len(kernels)), len(table))
        for word in call.record:
            table.extend(address_words(*word) if isinstance(word, Address) else [word])
        return Link(callee, int(call.flushes), call.groups, call.height, call.output)

    infos = []
    for step in steps:
        assert len(step.stages) <= MOST_STAGES
        links = [link(call) for call in (*step.stages, *step.siblings)]
        chain = len(table)
        table += ChainHead(step.band, len(step.stages), len(step.siblings))
        for callee, flushes, groups, height, output in links:
            table += *callee, flushes, groups, height, *output
        threads = max(min(step.threads, len(step.tasks)), 1)
        entries.append(StepEntry(threads, len(tasks), len(tasks) + len(step.tasks)))
        tasks += [TaskEntry(*task.images, *task.groups, *task.rows, chain) for task in step.tasks]
        infos.append(_describe(step, specialise([link.callee.kernel for link in links])))
    head = TableHead(max([entry.threads for entry in entries], default=1), len(table))
    table[: HEAD_WORDS + len(steps) * STEP_WORDS] = itertools.chain(head, *entries)
    table += itertools.chain(*tasks)
    return Plan(
        target,
        table,
        tuple(kernels),
        tuple([buffer for _, buffer in constants.values()]),
        tuple(inputs),
        tuple(outputs),
        arena_bytes,
        round_up(reduce(larger, [0, *[step.scratch_bytes for step in steps]]), ALIGNMENT),
        head.threads,
        tuple(infos),
        checks=tuple(checks.values()),
    )


def _describe(step: Step, kernels: Sequence[int]) -> StepInfo[Dim]:
    stages = [call for call in step.work if isinstance(call, Stage)]
    products: dict[str, Dim] = {}
    for call in step.work:
        if fixed(call.multiply_adds) != 0:
            arithmetic = call.product.arithmetic
            products[arithmetic] = products.get(arithmetic, 0) + call.multiply_adds
    return StepInfo(
        nodes=tuple(dict.fromkeys([name for call in step.work for name in call.origin])),
        label=" + ".join([call.kernel.label for call in step.work]),
        kernels=tuple(kernels),
        shape=step.views[0].shape,
        products=tuple(products.items()),
        bytes=sum([view.stored_bytes for view in step.views] + [stage.weight_bytes for stage in stages]),
        tasks=len(step.tasks),
        notes=tuple(dict.fromkeys([": ".join([*s.origin[:1], note]) for s in stages for note in s.notes])),
    )
