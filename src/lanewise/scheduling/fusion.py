"""Which stages run as one step. The tensors between them then exist only as a few rows in scratch."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.lowering.calls import KernelCall, Stage, Sweep
from lanewise.lowering.images import dense_block, pixel_stride_of
from lanewise.lowering.views import Buffer
from lanewise.scheduling.cuts import cuts, footprint
from lanewise.scheduling.widening import widened
from lanewise.shapes.sizes import estimate, fixed
from lanewise.tuning.chooser import Chooser
from lanewise.tuning.footprints import Cut

_LONGEST_CHAIN = 3


class Chain(NamedTuple):
    """Stages that each feed only the next, and how their step is cut into tasks."""

    stages: Sequence[Stage]
    cut: Cut


def fuse(calls: Sequence[KernelCall], threads: int, cache: int, chooser: Chooser) -> Iterator[Chain | Sweep]:
    uses = Counter([buffer for call in calls for buffer in call.buffers])
    weights_stay = sum([estimate(call.weight_bytes) for call in calls if isinstance(call, Stage)]) <= cache
    run: list[Stage] = []
    for call in (*calls, None):
        if run and not (isinstance(call, Stage) and _can_fuse(run[-1], call, uses)):
            yield from _divide(run, threads, cache, weights_stay, chooser)
            run = []
        if isinstance(call, Stage):
            run.append(call)
        elif call:
            yield call


def _can_fuse(producer: Stage, consumer: Stage, uses: Counter[Buffer]) -> bool:
    """Whether the tensor between two stages could live in scratch."""
    view = producer.output
    is_private = view == consumer.input and view.buffer.kind == "arena" and uses[view.buffer] == 2
    is_blocked = view.padded and view.blocked == 1 and pixel_stride_of(view) == view.block
    has_few_channels = producer.is_prologue and dense_block(view) is not None
    goes_by_rows = consumer.window is not None and producer.rows_per_count == 1
    has_siblings = producer.siblings or consumer.siblings
    return is_private and (is_blocked or has_few_channels) and goes_by_rows and not has_siblings


def _divide(
    stages: Sequence[Stage], threads: int, cache: int, weights_stay: bool, chooser: Chooser
) -> list[Chain]:
    """Divides a run of stages that could all be fused into chains, by dynamic programming."""
    batch = stages[0].output.shape[0]
    images = fixed(batch) or estimate(batch) | 1  # odd, as the next batch may not divide evenly

    @functools.cache
    def cuts_of(start: int, end: int) -> dict[Cut, float]:
        chain = tuple([footprint(stage, weights_stay) for stage in widened(stages[start:end])])
        return cuts(chain, images, threads, cache)

    # For the stages before each position: their cost, by where their last chain starts.
    endings: list[dict[int, float]] = [{0: 0}]
    for end in range(1, len(stages) + 1):
        starts = [
            start
            for start in range(max(end - 2 * _LONGEST_CHAIN, 0), end)
            if _is_short(stages[start:end]) and not (start and stages[start - 1].must_fuse)
        ]
        endings.append({s: min(endings[s].values()) + min(cuts_of(s, end).values()) for s in starts})
    chains, end = [], len(stages)
    while end:
        start = chooser.pick("fusion", endings[end])
        chains.append(Chain(widened(stages[start:end]), chooser.pick("cut", cuts_of(start, end))))
        end = start
    return chains[::-1]


def _is_short(chain: Sequence[Stage]) -> bool:
    return sum([not stage.is_prologue for stage in chain]) <= _LONGEST_CHAIN
