"""Offsets for the tensors between steps, in one arena that is reused as they die."""

import bisect
import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from lanewise.executable.table import ALIGNMENT
from lanewise.lowering.views import Buffer
from lanewise.scheduling.steps import Step
from lanewise.shapes.sizes import Dim, estimate, larger, round_up

_LONG_LIFE = 256  # steps; looking for gaps that last longer would make planning quadratic


class _Top(NamedTuple):
    """The highest buffer so far during a step."""

    end: Dim
    bit: int  # its own, in sets of buffers
    above: int  # the set of those that it rests on, directly or not


def allocate(steps: Sequence[Step], floor: Dim = 0) -> tuple[dict[Buffer, Dim], Dim]:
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
    tops = [_Top(floor, bit=1, above=0)] * len(steps)
    for number, buffer in enumerate(_lowest_first(lives, len(steps)), 1):
        life = lives[buffer]
        offsets[buffer], above = _highest(tops[life.start : life.stop])
        top = _Top(offsets[buffer] + round_up(buffer.size, ALIGNMENT), 1 << number, above)
        tops[life.start : life.stop] = [top] * len(life)
    return offsets, _highest(tops)[0] if tops else floor


def _highest(tops: Sequence[_Top]) -> tuple[Dim, int]:
    """Their greatest end, and the bits of all that it lies above.

    Every new shape repeats this arithmetic, so a top that is known to lie below another is left out.
    """
    covered = reduce(operator.or_, [top.above for top in tops])
    ends = {top.bit: top.end for top in tops if not top.bit & covered}
    return reduce(larger, ends.values()), covered | sum(ends)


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
