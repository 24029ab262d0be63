"""Offsets for the tensors between steps, in one arena that is reused as they die."""

import bisect
from collections.abc import Sequence

from lanewise.executable.table import ALIGNMENT
from lanewise.graph.sizes import round_up
from lanewise.lowering.views import Buffer
from lanewise.scheduling.steps import Step

_LONG_LIFE = 256  # steps; looking for gaps that last longer would make planning quadratic


def allocate(steps: Sequence[Step]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the arena's size. Largest first, each takes the lowest gap that fits."""
    lives: dict[Buffer, list[int]] = {}
    for time, step in enumerate(steps):
        for buffer in step.buffers:
            if buffer.kind == "arena":
                lives.setdefault(buffer, [time, time])[1] = time
    taken: list[list[tuple[int, int]]] = [[] for _ in steps]  # at each step, sorted, with neighbours joined
    offsets, top = {}, 0
    for buffer in [buffer for buffer, (first, last) in lives.items() if last - first > _LONG_LIFE]:
        offsets[buffer], top = top, top + round_up(int(buffer.size), ALIGNMENT)
        del lives[buffer]
    floor = top
    for buffer in sorted(lives, key=lambda buffer: -buffer.size):
        first, last = lives[buffer]
        offset, size = floor, round_up(int(buffer.size), ALIGNMENT)
        for start, stop in sorted({span for spans in taken[first : last + 1] for span in spans}):
            if offset + size <= start:
                break
            offset = max(offset, stop)
        for spans in taken[first : last + 1]:
            at = bisect.bisect(spans, (offset, offset))
            if at and spans[at - 1][1] == offset:
                spans[at - 1] = (spans[at - 1][0], offset + size)
            else:
                spans.insert(at, (offset, offset + size))
        offsets[buffer], top = offset, max(top, offset + size)
    return offsets, top
