"""Offsets for the tensors between steps, in one arena that is reused as they die."""

import bisect
from collections.abc import Mapping, Sequence
from functools import reduce

from lanewise.executable.table import ALIGNMENT
from lanewise.graph.sizes import estimate, larger, round_up
from lanewise.lowering.views import Buffer
from lanewise.scheduling.steps import Step

_LONG_LIFE = 256  # steps; looking for gaps that last longer would make planning quadratic


def allocate(steps: Sequence[Step], floor: int = 0) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, from `floor` up, and the arena's size.

    Typical sizes decide only which buffer lies above which. Each then rests on the highest of those that lie
    below it during its life, so no two overlap at any size.
    """
    lives: dict[Buffer, range] = {}
    for time, step in enumerate(steps):
        for buffer in step.buffers:
            if buffer.kind == "arena":
                lives[buffer] = range(lives[buffer].start if buffer in lives else time, time + 1)
    offsets = {}
    for buffer in [buffer for buffer, life in lives.items() if len(life) - 1 > _LONG_LIFE]:
        offsets[buffer], floor = floor, floor + round_up(buffer.size, ALIGNMENT)
        del lives[buffer]
    tops = [floor] * len(steps)
    for buffer in _lowest_first(lives, len(steps)):
        life = lives[buffer]
        offsets[buffer] = reduce(larger, tops[life.start : life.stop])
        tops[life.start : life.stop] = [offsets[buffer] + round_up(buffer.size, ALIGNMENT)] * len(life)
    return offsets, reduce(larger, tops, floor)


def _lowest_first(lives: Mapping[Buffer, range], steps: int) -> list[Buffer]:
    """Largest first, each takes the lowest gap that fits."""
    taken: list[list[tuple[int, int]]] = [[] for _ in range(steps)]  # sorted, with neighbours joined
    places = {}
    for buffer in sorted(lives, key=lambda buffer: -estimate(buffer.size)):
        offset, size = 0, round_up(estimate(buffer.size), ALIGNMENT)
        during = taken[lives[buffer].start : lives[buffer].stop]
        for start, stop in sorted({span for spans in during for span in spans}):
            if offset + size <= start:
                break
            offset = max(offset, stop)
        for spans in during:
            at = bisect.bisect(spans, (offset, offset))
            if at and spans[at - 1][1] == offset:
                spans[at - 1] = (spans[at - 1][0], offset + size)
            else:
                spans.insert(at, (offset, offset + size))
        places[buffer] = offset, size
    return sorted(places, key=places.__getitem__)
