"""Chains and sweeps to steps. A step is a list of tasks for threads to take; a task is a list of calls."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.graph.sizes import ceil_div, fixed
from lanewise.graph.window import POINTWISE
from lanewise.kernels.arguments import Record
from lanewise.kernels.kernel import Kernel
from lanewise.kernels.pixelwise import Pixelwise
from lanewise.kernels.support.image import Epilogue, Layout
from lanewise.lowering.calls import KernelCall, Stage, Sweep
from lanewise.lowering.views import Buffer, View
from lanewise.scheduling.bands import Call, even_ranges, scratch_views, strip_calls
from lanewise.scheduling.fusion import Chain
from lanewise.scheduling.records import stage_record
from lanewise.tuning import costs

_TASKS_PER_THREAD = 8


class Task(NamedTuple):
    """Makes one list of calls for each of these images and groups."""

    images: range
    groups: range
    calls: int  # the list's position in the step


@dataclass(frozen=True, kw_only=True)
class Step:
    work: Sequence[KernelCall]
    kernels: Sequence[tuple[Kernel, Record]]  # those of the work first
    calls: Sequence[Sequence[Call]]
    tasks: Sequence[Task]
    threads: int
    views: Sequence[View]  # of the tensors outside scratch, the output first
    buffers: Sequence[Buffer]  # all that it touches outside scratch
    scratch_bytes: int = 0


def sweep_step(sweep: Sweep, threads: int) -> Step:
    worthwhile = max(int(sweep.cycles) // costs.LEAST_TASK, 1)
    threads = min(threads, worthwhile)
    pieces = threads * min(worthwhile // threads, _TASKS_PER_THREAD) if threads > 1 else 1
    runs = even_ranges(ceil_div(sweep.items, sweep.unit), pieces) if sweep.items else []
    return Step(
        work=[sweep],
        kernels=[(sweep.kernel, sweep.kernel.encode(sweep.arguments))],
        calls=[[Call(0, run.start * sweep.unit, min(run.stop * sweep.unit, sweep.items))] for run in runs],
        tasks=[Task(range(1), range(1), i) for i in range(len(runs))],
        threads=threads,
        views=sweep.views,
        buffers=[buffer for buffer in sweep.buffers if buffer.kind != "scratch"],
        scratch_bytes=sum([buffer.size for buffer in sweep.buffers if buffer.kind == "scratch"]),
    )


def chain_step(chain: Chain, lanes: int) -> Step:
    stages, head, last = chain.stages, chain.stages[0], chain.stages[-1]
    held, scratch_bytes = scratch_views(chain)
    kernels: list[tuple[Kernel, Record]] = []

    def add(stage: Stage, input: View | None = None, output: View | None = None) -> int:
        kernels.append((stage.kernel, stage_record(stage, lanes, chain.cut.group_channels, input, output)))
        return len(kernels) - 1

    for stage, input, output in zip(stages, [None, *held], [*held, None], strict=True):
        add(stage, input, output)
    for sibling in last.siblings:
        add(sibling)
    movers = {
        position: add(_row_mover(consumer.input), view, view)
        for position, (consumer, view) in enumerate(zip(stages[1:], held, strict=True))
        if consumer.rows.span > consumer.rows.stride
    }
    if head.rows.span > head.rows.stride and head.input.padded and fixed(head.input.shape[2]) is None:
        # At another size this stage may be fused with the one before, and that must not need new code.
        kernels.append((_row_mover(head.input).kernel, []))

    calls = list(strip_calls(chain, held, movers))
    work, inner = [*stages, *last.siblings], {stage.output.buffer for stage in stages[:-1]}
    views = [view for s in (last, *stages[:-1], *last.siblings) for view in s.views]
    return Step(
        work=work,
        kernels=kernels,
        calls=calls,
        tasks=_tasks(chain, len(calls)),
        threads=chain.cut.threads,
        views=[view for view in views if view.buffer not in inner],
        buffers=[buffer for stage in reversed(stages) for buffer in stage.buffers if buffer not in inner],
        scratch_bytes=scratch_bytes,
    )


def _tasks(chain: Chain, strips: int) -> list[Task]:
    images, threads = int(chain.stages[-1].output.shape[0]), chain.cut.threads
    wanted = threads * _TASKS_PER_THREAD if threads > 1 else 1
    image_runs = even_ranges(images, images if strips > 1 else wanted)
    group_runs = even_ranges(chain.cut.groups, wanted // (len(image_runs) * strips))
    return [Task(i, g, strip) for i, strip, g in itertools.product(image_runs, range(strips), group_runs)]


def _row_mover(view: View) -> Stage:
    """Moves the rows that the next band needs again to the top of a buffer that is blocked like `view`."""
    layout = Layout(view.block, view.block, view.dtype)
    return Stage(
        kernel=Pixelwise(layout, Epilogue(layout)),
        input=view,
        output=view,
        operands=(),
        window=POINTWISE,
        channels=int(view.shape[1]),
        channel_unit=0,
        cycles=0,
    )
