"""Chains and sweeps to steps. A step is a list of tasks, each of which is a part of the same calls."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.executable.table import RowBuffer
from lanewise.kernels.arguments import Record
from lanewise.kernels.kernel import Kernel
from lanewise.lowering.calls import KernelCall, Stage, Sweep
from lanewise.lowering.views import Buffer, View
from lanewise.scheduling.bands import band_rows, row_buffer, scratch_views
from lanewise.scheduling.fusion import Chain
from lanewise.scheduling.records import stage_record
from lanewise.scheduling.sweep_cuts import sweep_cut
from lanewise.shapes.sizes import Dim, ceil_div, estimate, fixed, smaller
from lanewise.tuning.step_costs import TASKS_PER_THREAD

_NO_BUFFER = RowBuffer[Dim](*[0] * len(RowBuffer._fields))


class Run(NamedTuple):
    """Like a range, but its ends may be Sizes."""

    first: Dim
    end: Dim


class Task(NamedTuple):
    images: Run
    groups: Run
    rows: Run


class TableCall(NamedTuple):
    """A kernel that is called for each band."""

    kernel: Kernel
    record: Record
    height: Dim
    flushes: bool
    groups: int = 1  # it is called for each
    output: RowBuffer[Dim] = _NO_BUFFER


@dataclass(frozen=True, kw_only=True)
class Step:
    work: Sequence[KernelCall]
    stages: Sequence[TableCall]
    siblings: Sequence[TableCall] = ()  # of the last stage
    band: Dim
    tasks: Sequence[Task]
    threads: int
    views: Sequence[View]  # of the tensors outside scratch, the output first
    buffers: Sequence[Buffer]  # all that it touches outside scratch
    scratch_bytes: Dim = 0


def even_runs(count: Dim, pieces: int) -> list[Run]:
    """Their number suits the typical count, so at another some may be empty."""
    pieces = max(min(pieces, estimate(count)), 1)
    ends = [count * i // pieces for i in range(pieces + 1)]
    return list(itertools.starmap(Run, itertools.pairwise(ends)))


def sweep_step(sweep: Sweep, threads: int) -> Step:
    cut = sweep_cut(sweep, threads)
    runs = even_runs(ceil_div(sweep.items, sweep.unit), cut.runs) if fixed(sweep.items) != 0 else []
    # To a sweep's kernel, image or group 0 stands for the whole axis.
    images, groups, wanted = [Run(0, 1)], [Run(0, 1)], cut.threads * TASKS_PER_THREAD // cut.runs
    for parts, extent in zip((images, groups), sweep.other_axes[: cut.other_axes], strict=False):
        parts[:] = [Run(first + 1, end + 1) for first, end in even_runs(extent, wanted)]
        wanted //= len(parts)
    items = [Run(run.first * sweep.unit, smaller(run.end * sweep.unit, sweep.items)) for run in runs]
    return Step(
        work=[sweep],
        stages=[TableCall(sweep.kernel, sweep.kernel.encode(sweep.arguments), sweep.items, sweep.flushes)],
        band=sweep.items,
        tasks=list(itertools.starmap(Task, itertools.product(images, groups, items))),
        threads=cut.threads,
        views=sweep.views,
        buffers=[buffer for buffer in sweep.buffers if buffer.kind != "scratch"],
        scratch_bytes=sum([buffer.size for buffer in sweep.buffers if buffer.kind == "scratch"]),
    )


def chain_step(chain: Chain, lanes: int) -> Step:
    stages, last, band = chain.stages, chain.stages[-1], band_rows(chain)
    held, scratch_bytes = scratch_views(chain, band)

    def call(stage: Stage, input: View | None = None, output: View | None = None) -> TableCall:
        record = stage_record(stage, lanes, chain.cut.group_channels, input, output)
        # A lone stage's groups are shared out as tasks.
        return TableCall(
            stage.kernel, record, stage.height, stage.flushes, groups=stage.groups if held else 1
        )

    calls = list(map(call, stages, [None, *held], [*held, None]))
    for position, (reader, view) in enumerate(zip(stages[1:], held, strict=True)):
        calls[position] = calls[position]._replace(output=row_buffer(view, reader))

    inner = {stage.output.buffer for stage in stages[:-1]}
    views = [view for s in (last, *stages[:-1], *last.siblings) for view in s.views]
    return Step(
        work=[*stages, *last.siblings],
        stages=calls,
        siblings=[call(sibling)._replace(flushes=last.flushes) for sibling in last.siblings],
        band=band,
        tasks=_tasks(chain),
        threads=chain.cut.threads,
        views=[view for view in views if view.buffer not in inner],
        buffers=[buffer for stage in reversed(stages) for buffer in stage.buffers if buffer not in inner],
        scratch_bytes=scratch_bytes,
    )


def _tasks(chain: Chain) -> list[Task]:
    cut, head, last = chain.cut, chain.stages[0], chain.stages[-1]
    images, strips = last.output.shape[0], even_runs(last.height, cut.strips)
    groups = ceil_div(head.channels, cut.group_channels) if cut.group_channels else cut.groups
    wanted = cut.threads * TASKS_PER_THREAD if cut.threads > 1 else 1
    image_runs = even_runs(images, estimate(images) if len(strips) > 1 else wanted)
    group_runs = even_runs(groups, wanted // (len(image_runs) * len(strips)))
    return [Task(i, g, strip) for i, strip, g in itertools.product(image_runs, strips, group_runs)]
