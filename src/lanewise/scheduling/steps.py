"""Operations to steps. A step is a list of tasks for any threads to take; a task is a list of calls."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.graph.sizes import ceil_div, fixed
from lanewise.kernels.kernel import Kernel
from lanewise.lowering import stages
from lanewise.lowering.operations import Operation, Record, Stage, Sweep, pixel_stride_of
from lanewise.lowering.views import Buffer, View
from lanewise.scheduling.bands import Call, band_calls, even_ranges, scratch_views
from lanewise.scheduling.fusion import LEAST_TASK_CYCLES, Cut, chains
from lanewise.targets import Target

_TASKS_PER_THREAD = 8


class Task(NamedTuple):
    """Makes one list of calls for each of these images and groups."""

    images: range
    groups: range
    calls: int  # the list's position in the step


@dataclass(frozen=True)
class Step:
    kernels: Sequence[tuple[Kernel, Record]]
    calls: Sequence[Sequence[Call]]
    tasks: Sequence[Task]
    threads: int
    operations: Sequence[Operation]
    views: Sequence[View]  # of everything outside scratch, the target first
    scratch_bytes: int = 0


def schedule(operations: Sequence[Operation], target: Target, threads: int) -> list[Step]:
    uses = Counter([view.buffer for operation in operations for view in operation.views])
    steps: list[Step] = []
    run: list[Stage] = []
    for operation in (*operations, None):
        if run and not (isinstance(operation, Stage) and _feeds(run[-1], operation, uses)):
            steps += [_chain_step(chain, cut) for chain, cut in chains(run, threads, target.cache_bytes)]
            run = []
        if isinstance(operation, Stage):
            run.append(operation)
        elif operation:
            steps.append(_sweep_step(operation, threads))
    return steps


def _feeds(producer: Stage, consumer: Stage, uses: Counter[Buffer]) -> bool:
    """Whether the tensor between two stages could live in scratch."""
    view = producer.target
    private = view.buffer.kind == "arena" and uses[view.buffer] == 2 and view.padded and view.blocked == 1
    by_rows = consumer.window is not None and not producer.siblings and not consumer.siblings
    return private and by_rows and view == consumer.source and pixel_stride_of(view) == view.block


def _sweep_step(sweep: Sweep, threads: int) -> Step:
    worth = max(int(sweep.cycles) // LEAST_TASK_CYCLES, 1)
    threads = min(threads, worth)
    pieces = threads * min(worth // threads, _TASKS_PER_THREAD) if threads > 1 else 1
    runs = even_ranges(ceil_div(sweep.items, sweep.unit), pieces) if sweep.items else []
    calls = [[(0, run.start * sweep.unit, min(run.stop * sweep.unit, sweep.items), 0, 0, 1)] for run in runs]
    tasks = [Task(range(1), range(1), i) for i in range(len(calls))]
    return Step([(sweep.kernel, sweep.record)], calls, tasks, threads, [sweep], sweep.views)


def _chain_step(chain: Sequence[Stage], cut: Cut) -> Step:
    last = chain[-1]
    held, scratch = scratch_views(chain, cut)
    ends, group_channels = [None, *held, None], cut.group_channels
    kernels = [
        (stage.kernel, stage.record(group_channels, *ends[i : i + 2])) for i, stage in enumerate(chain)
    ]
    kernels += [(stage.kernel, stage.record(group_channels)) for stage in last.siblings]
    movers: dict[int, int] = {}
    for i, consumer in enumerate(chain[1:]):
        if consumer.rows.span > consumer.rows.stride:  # rows that are needed again move to the buffer's top
            mover, movers[i] = stages.row_mover(chain[i].target, last.lanes), len(kernels)
            kernels.append((mover.kernel, mover.record(group_channels, ends[i + 1], ends[i + 1])))
    rows, source = chain[0].rows, chain[0].source
    if rows.span > rows.stride and source.padded and fixed(source.shape[2]) is None:
        # At another size this stage may be fused with the one before, and that must not need new code.
        kernels.append((stages.row_mover(source, last.lanes).kernel, []))
    calls = list(band_calls(chain, held, movers, cut))
    images, wanted = int(last.target.shape[0]), cut.threads * _TASKS_PER_THREAD if cut.threads > 1 else 1
    image_runs = even_ranges(images, images if len(calls) > 1 else wanted)
    group_runs = even_ranges(cut.groups, wanted // (len(image_runs) * len(calls)))
    tasks = [Task(i, g, part) for i, part, g in itertools.product(image_runs, range(len(calls)), group_runs)]
    inner = {stage.target.buffer for stage in chain[:-1]}
    views = [view for stage in reversed(chain) for view in stage.views if view.buffer not in inner]
    return Step(kernels, calls, tasks, cut.threads, [*chain, *last.siblings], views, scratch)
