"""Which stages run as one step, and how that step is cut up, by a rough model of the caches.

In a fused step the tensors between stages exist only as a few rows in a thread's scratch. A step is cut
either by rows alone, or first into groups of channels if every stage after the first keeps channels apart.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from lanewise.graph.sizes import ceil_div
from lanewise.lowering.operations import Stage

_LONGEST_CHAIN = 3
_TALL = 16  # with this many rows for each thread, and small weights, rows are always the better cut
_GROUP_SHARE, _BAND_SHARE = 4, 2  # a band may fill this fraction of the cache, as a divisor
_PARTS_PER_THREAD = 4
_SPENT_ON_BALANCE = 0.03  # the share of the work that may be done twice to get that many
_LEAST_BAND_PIXELS = 96  # fewer would waste tiles and calls
LEAST_TASK_CYCLES = 4000  # less is not worth handing to another core

# Cycles per byte that arithmetic does not hide.
_NEAR = 0.015  # from the core's own cache
_FAR = 0.07  # from the shared cache or another core
_MOVED = 0.04  # to the top of a buffer

_CALL_CYCLES = 80
_BARRIER_CYCLES = 1500


class Footprint(NamedTuple):
    """What the model needs to know of a stage. Sizes are bytes for one image."""

    cycles: float
    height: int
    width: int
    source: int
    target: int
    weights: int
    span: int
    stride: int
    channels: int
    channel_unit: int
    channelwise: bool
    groups: int


class Cut(NamedTuple):
    cost: float
    threads: int
    group_channels: int  # 0 for all
    groups: int
    parts: int  # runs of rows that are computed independently
    band: int  # rows per call of the last stage


def footprint(stage: Stage) -> Footprint:
    batch, channels, height, width = map(int, stage.target.shape)
    rows, family = stage.rows, (stage, *stage.siblings)
    return Footprint(
        sum([member.cycles for member in family]) / batch,
        height,
        width,
        stage.source.stored_bytes // batch,
        channels * height * width * 4 * len(family),
        sum([arg.view.buffer.size for member in family for arg in member.constants]),
        rows.span,
        rows.stride,
        int(stage.channels),
        stage.channel_unit,
        stage.channelwise,
        stage.groups,
    )


def chains(stages: Sequence[Stage], threads: int, cache: int) -> list[tuple[Sequence[Stage], Cut]]:
    """The cheapest division into steps of stages that each feed only the next."""
    prints, images = tuple([footprint(stage) for stage in stages]), int(stages[0].target.shape[0])
    best: list[
        tuple[float, int, Cut]
    ] = []  # for each end: the cost so far, and the last chain's start and cut
    for end in range(1, len(stages) + 1):
        options = []
        for start in range(max(end - _LONGEST_CHAIN, 0), end):
            cut = _best_cut(prints[start:end], images, threads, cache)
            options.append((cut.cost + (best[start - 1][0] if start else 0), start, cut))
        best.append(min(options))
    found, end = [], len(stages)
    while end:
        _, start, cut = best[end - 1]
        found.append((stages[start:end], cut))
        end = start
    return found[::-1]


@lru_cache(maxsize=4096)
def _best_cut(chain: tuple[Footprint, ...], images: int, threads: int, cache: int) -> Cut:
    head, last = chain[0], chain[-1]
    threads = max(min(threads, int(images * sum([stage.cycles for stage in chain])) // LEAST_TASK_CYCLES), 1)
    cut = _cut(chain, images, threads, cache, 0)
    if last.height >= _TALL * threads and head.weights <= cache // 16:
        return cut
    if head.channel_unit and all(stage.channel_unit and stage.channelwise for stage in chain[1:]):
        unit = math.lcm(*[stage.channel_unit for stage in chain])
        if unit < head.channels:
            return min(cut, _cut(chain, images, threads, cache, unit))
    return cut


class _Rows(NamedTuple):
    """What a chain needs for each row of its last stage, and again at the top of each band or part."""

    row_bytes: float
    halo_bytes: float
    halo_cycles: float


def _rows_needed(chain: tuple[Footprint, ...], groups: int) -> _Rows:
    scale, halo, row_bytes, halo_bytes, halo_cycles = 1, 0, 0.0, 0.0, 0.0
    for stage in reversed(chain):
        held = 0 if stage is chain[-1] else stage.target / stage.height / groups
        row_bytes, halo_bytes = row_bytes + scale * held, halo_bytes + halo * held
        halo_cycles += halo * stage.cycles / stage.height
        scale, halo = scale * stage.stride, halo * stage.stride + max(stage.span - stage.stride, 0)
    return _Rows(row_bytes, halo_bytes, halo_cycles)


def _cut(chain: tuple[Footprint, ...], images: int, threads: int, cache: int, group_channels: int) -> Cut:
    head, last = chain[0], chain[-1]
    groups = ceil_div(head.channels, group_channels) if group_channels else head.groups if head is last else 1
    cycles, weights = sum([stage.cycles for stage in chain]), sum([stage.weights for stage in chain])
    row_bytes, halo_bytes, halo_cycles = _rows_needed(chain, groups)
    rereads = bool(group_channels) and not head.channelwise  # every group reads the whole source
    if not group_channels and not head.channelwise:  # every panel reads the band's source
        row_bytes += head.source / last.height / groups

    parts = threads // math.gcd(threads, images) if images * groups < 4 * threads else 1
    if rereads:
        parts = ceil_div(head.source, cache // 2)
        parts += -parts % threads if parts > 1 else 0
    elif threads > 1 and images * groups == 1 and weights < cache // 2:
        # Cores differ in speed. With smaller parts, one that finishes early can help the others.
        affordable = cycles * _SPENT_ON_BALANCE / (halo_cycles + _CALL_CYCLES * len(chain))
        most = min(affordable, last.height * last.width / _LEAST_BAND_PIXELS, threads * _PARTS_PER_THREAD)
        parts *= max(int(most) // parts, 1)
    parts = min(max(parts, 1), last.height)

    rows, room = ceil_div(last.height, parts), cache // (_GROUP_SHARE if group_channels else _BAND_SHARE)
    fitting = int((room - halo_bytes) / row_bytes) if row_bytes else rows
    bands = ceil_div(rows, max(fitting, ceil_div(_LEAST_BAND_PIXELS, last.width)))
    band = ceil_div(rows, bands)

    def per_byte(working_set: float) -> float:
        return _NEAR if working_set <= cache // 2 else _FAR

    held, outside, cores = band * row_bytes + halo_bytes, head.source + last.target, min(parts, threads)
    cycles += halo_cycles * (parts - 1) + _CALL_CYCLES * len(chain) * bands * parts * groups
    cycles += halo_bytes * groups * (bands - 1) * parts * _MOVED
    cycles += outside * (_FAR if group_channels and threads > 1 else per_byte(outside * images / threads))
    cycles += weights * (cores * _FAR + (bands * parts - cores) * per_byte((weights + held) / groups))
    if held > cache // 16:  # more than the first-level cache
        cycles += sum([stage.target for stage in chain[:-1]]) * per_byte(held)
    if rereads:
        cycles += head.source * (groups * _NEAR + (threads - 1) * _FAR * (parts == 1))
    busiest = rows / last.height / groups * ceil_div(images * parts * groups, threads)
    return Cut(
        cycles * busiest + _BARRIER_CYCLES * (threads > 1), threads, group_channels, groups, parts, band
    )
