"""Operations to steps. A step is a list of tasks for any threads to take; a task is a list of calls."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.kernels.kernel import Kernel
from lanewise.lowering import stages
from lanewise.lowering.fusion import LEAST_TASK_CYCLES, Cut, chains
from lanewise.lowering.operations import POINTWISE, Operation, Record, Stage, Sweep, pixel_stride_of
from lanewise.lowering.views import Buffer, View, blocked_view

_TASKS_PER_THREAD = 4


class Call(NamedTuple):
    kernel: int  # its position in the step
    first: int
    last: int
    source_shift: int = 0
    target_shift: int = 0
    groups: int = 1  # it is made for this many, from the task's group onwards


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


def _even_ranges(count: int, pieces: int) -> list[range]:
    pieces = max(min(pieces, count), 1)
    return [range(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def _sweep_step(sweep: Sweep, threads: int) -> Step:
    worth = max(int(sweep.cycles) // LEAST_TASK_CYCLES, 1)
    threads = min(threads, worth)
    pieces = threads * min(worth // threads, _TASKS_PER_THREAD) if threads > 1 else 1
    runs = _even_ranges(-(-sweep.items // sweep.unit), pieces) if sweep.items else []
    calls = [[Call(0, run.start * sweep.unit, min(run.stop * sweep.unit, sweep.items))] for run in runs]
    tasks = [Task(range(1), range(1), i) for i in range(len(calls))]
    return Step([(sweep.kernel, sweep.record)], calls, tasks, threads, [sweep], sweep.views)


def _chain_step(chain: Sequence[Stage], cut: Cut) -> Step:
    last = chain[-1]
    held, scratch = _scratch_views(chain, cut)
    ends, group_channels = [None, *held, None], cut.group_channels
    kernels = [
        (stage.kernel, stage.record(group_channels, *ends[i : i + 2])) for i, stage in enumerate(chain)
    ]
    kernels += [(stage.kernel, stage.record(group_channels)) for stage in last.siblings]
    movers: dict[int, int] = {}
    for i, consumer in enumerate(chain[1:]):
        rows = (consumer.window or POINTWISE).rows
        if rows.span > rows.stride:  # the rows that the next band needs again move to the top of the buffer
            whole = chain[i].target
            mover, movers[i] = stages.pixelwise(whole, stages.Result(whole), last.lanes), len(kernels)
            kernels.append((mover.kernel, mover.record(group_channels, ends[i + 1], ends[i + 1])))
    calls = [
        list(_calls(chain, held, movers, rows, cut.band))
        for rows in _even_ranges(last.target.shape[2], cut.parts)
    ]
    images, wanted = int(last.target.shape[0]), cut.threads * _TASKS_PER_THREAD if cut.threads > 1 else 1
    image_runs = _even_ranges(images, images if len(calls) > 1 else wanted)
    group_runs = _even_ranges(cut.groups, wanted // (len(image_runs) * len(calls)))
    tasks = [Task(i, g, part) for i, part, g in itertools.product(image_runs, range(len(calls)), group_runs)]
    inner = {stage.target.buffer for stage in chain[:-1]}
    views = [view for stage in reversed(chain) for view in stage.views if view.buffer not in inner]
    return Step(kernels, calls, tasks, cut.threads, [*chain, *last.siblings], views, scratch)


def _scratch_views(chain: Sequence[Stage], cut: Cut) -> tuple[list[View], int]:
    """A buffer for the rows of each inner tensor that one band needs, and their total size."""
    views: list[View] = []
    scratch, rows = Buffer("scratch", 0), cut.band
    for producer, consumer in reversed(list(itertools.pairwise(chain))):
        slide, (_, channels, height, width) = (consumer.window or POINTWISE).rows, producer.target.shape
        rows = min((rows - 1) * slide.stride + slide.span, int(height))
        view = blocked_view((1, cut.group_channels or channels, rows, width), 1, producer.target.block)
        _, block, _, pixel = view.strides
        # With one pixel to a row, kernels take the row stride for the pixel stride; here they are equal.
        views.insert(
            0,
            view._replace(buffer=scratch, offset=scratch.size // 4, strides=(0, block, width * pixel, pixel)),
        )
        scratch.size += view.buffer.size + -view.buffer.size % 64
    return views, scratch.size


def _calls(
    chain: Sequence[Stage], held: Sequence[View], movers: dict[int, int], rows: range, band: int
) -> Iterator[Call]:
    """The calls that compute `rows` of the last stage, each earlier stage keeping just ahead of the next."""
    count = len(chain)
    slides = [(stage.window or POINTWISE).rows for stage in chain]
    geometry = [(slide.stride, int(slide.before), slide.span) for slide in slides]
    heights = [int(stage.target.shape[2]) for stage in chain]
    pitches = [*[int(view.strides[2]) for view in held], 0]  # the 0 serves both ends of the chain
    repeats = [stage.groups if count > 1 else 1 for stage in chain]  # a lone stage's groups are the tasks'
    tops = [0] * count  # the row at the top of each buffer
    done = [0] * count  # the first row that is not yet in it

    def produce(i: int, first: int, last: int) -> Iterator[Call]:
        if i:
            stride, before, span = geometry[i]
            low = max(first * stride - before, 0)
            high = min((last - 1) * stride - before + span, heights[i - 1])
            if low >= done[i - 1]:
                tops[i - 1] = done[i - 1] = low
            elif high - tops[i - 1] > held[i - 1].shape[2]:
                pitch = pitches[i - 1]
                yield Call(movers[i - 1], low, done[i - 1], -tops[i - 1] * pitch, -low * pitch)
                tops[i - 1] = low
            if done[i - 1] < high:
                yield from produce(i - 1, done[i - 1], high)
                done[i - 1] = high
        yield Call(i, first, last, -tops[i - 1] * pitches[i - 1], -tops[i] * pitches[i], repeats[i])

    for first in range(rows.start, rows.stop, band):
        last = min(first + band, rows.stop)
        yield from produce(count - 1, first, last)
        for i, sibling in enumerate(chain[-1].siblings, count):
            if first < sibling.target.shape[2]:
                yield Call(i, first, min(last, sibling.target.shape[2]))
