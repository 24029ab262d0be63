"""Operations to steps. A step is a list of tasks for any threads to take; a task is a list of calls."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.graph.sizes import fixed
from lanewise.kernels.kernel import Kernel
from lanewise.lowering import stages
from lanewise.lowering.fusion import LEAST_TASK_CYCLES, Cut, chains
from lanewise.lowering.operations import POINTWISE, Operation, Record, Stage, Sweep, pixel_stride_of
from lanewise.lowering.views import Buffer, View, blocked_view

_TASKS_PER_THREAD = 8


# The kernel's position in the step, first, last, the source's and the target's shift, and for how many groups
# it is made. A plan has thousands, which is why this is no NamedTuple.
Call = tuple[int, int, int, int, int, int]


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
    calls = [[(0, run.start * sweep.unit, min(run.stop * sweep.unit, sweep.items), 0, 0, 1)] for run in runs]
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
            mover, movers[i] = stages.row_mover(chain[i].target, last.lanes), len(kernels)
            kernels.append((mover.kernel, mover.record(group_channels, ends[i + 1], ends[i + 1])))
    rows, source = (chain[0].window or POINTWISE).rows, chain[0].source
    if rows.span > rows.stride and source.padded and fixed(source.shape[2]) is None:
        # At another size this stage may be fused with the one before, and that must not need new code.
        kernels.append((stages.pixelwise(source, stages.Result(source), last.lanes).kernel, []))
    calls = list(_calls(chain, held, movers, cut))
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
        slide, (_, channels, height, width) = (
            (consumer.window or POINTWISE).rows,
            map(int, producer.target.shape),
        )
        rows = min((rows - 1) * slide.stride + slide.span, height)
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
    chain: Sequence[Stage], held: Sequence[View], movers: dict[int, int], cut: Cut
) -> Iterator[list[Call]]:
    """The calls for each part of the last stage's rows. Each earlier stage keeps just ahead of the next."""
    count = len(chain)
    slides = [(stage.window or POINTWISE).rows for stage in chain[1:]]
    links = [
        (slide.stride, int(slide.before), slide.span, int(stage.target.shape[2]), int(view.shape[2]))
        for slide, stage, view in zip(slides, chain, held, strict=False)
    ]
    pitches = [*[int(view.strides[2]) for view in held], 0]  # the 0 serves both ends of the chain
    repeats = [stage.groups if count > 1 else 1 for stage in chain]  # a lone stage's groups are the tasks'
    siblings = list(enumerate([int(sibling.target.shape[2]) for sibling in chain[-1].siblings], count))
    for rows in _even_ranges(int(chain[-1].target.shape[2]), cut.parts):
        calls: list[Call] = []
        tops = [0] * count  # the row at the top of each buffer
        done = [0] * count  # the first row that is not yet in it
        for start in range(rows.start, rows.stop, cut.band):
            first, last = start, min(start + cut.band, rows.stop)
            calls += [(i, first, min(last, height), 0, 0, 1) for i, height in siblings if first < height]
            wanted = [(count - 1, first, last)]
            for i in range(count - 2, -1, -1):
                stride, before, span, height, room = links[i]
                low, high = max(first * stride - before, 0), min((last - 1) * stride - before + span, height)
                if low >= done[i]:
                    tops[i] = done[i] = low
                elif high - tops[i] > room:
                    calls.append((movers[i], low, done[i], -tops[i] * pitches[i], -low * pitches[i], 1))
                    tops[i] = low
                if done[i] >= high:
                    break
                first, last, done[i] = done[i], high, high
                wanted.append((i, first, last))
            for i, first, last in reversed(wanted):
                calls.append(
                    (i, first, last, -tops[i - 1] * pitches[i - 1], -tops[i] * pitches[i], repeats[i])
                )
        yield calls
