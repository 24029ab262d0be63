"""The ways to cut a chain of stages into tasks, each with its cost.

A chain is cut into strips of rows, or first into groups of channels if every stage after the first keeps
channels apart. A strip is computed a band of rows at a time, so that what lies between stages stays in cache.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

from lanewise.lowering.calls import Stage
from lanewise.shapes.sizes import ceil_div, estimate, round_up
from lanewise.tuning import costs, step_costs
from lanewise.tuning.footprints import Cut, Footprint, WorkingSet, working_set

_GROUP_DIVISOR, _BAND_DIVISOR = 4, 2  # a band may fill the cache's size over this
_STRIPS_PER_THREAD = (1, 2, 3, 4)
_MOST_FEW_STRIPS = 16  # up to this, every number is tried beside groups of channels


def footprint(stage: Stage, weights_stay: bool) -> Footprint:
    """At typical sizes, so that one cut serves a whole bucket of them."""
    batch, channels, height, width = map(estimate, stage.output.shape)
    family = (stage, *stage.siblings)
    weight_bytes = sum([estimate(member.weight_bytes) for member in family])
    return Footprint(
        cycles=sum([estimate(member.cycles) for member in family]) / batch,
        band_cycles=stage.band_cycles,
        height=estimate(stage.height),
        width=width,
        input_bytes=estimate(stage.input.stored_bytes) // batch,
        output_bytes=channels * height * width * stage.output.dtype.itemsize * len(family),
        weight_bytes=weight_bytes,
        far_bytes=0 if weights_stay else weight_bytes,
        span=estimate(stage.rows.span),
        stride=stage.rows.stride,
        channels=estimate(stage.channels),
        channel_unit=stage.channel_unit,
        mixes_channels=stage.mixes_channels,
        groups=stage.groups,
        passes=stage.passes,
        tile=stage.flat_tile,
    )


@lru_cache(maxsize=4096)
def cuts(chain: tuple[Footprint, ...], images: int, threads: int, cache: int) -> dict[Cut, float]:
    """The best by rows, and by channels if the chain allows that, each with the least cost of its kind."""
    head, last = chain[0], chain[-1]
    arithmetic, far_bytes = sum([x.cycles + x.band_cycles for x in chain]), sum([x.far_bytes for x in chain])
    tensor_bytes = head.input_bytes + last.output_bytes
    cycles = step_costs.memory_bound(images * arithmetic, far_bytes, images * tensor_bytes)
    unit = math.lcm(*[stage.channel_unit for stage in chain])  # 0 if any stage's is
    has_groups = 0 < unit < head.channels and not any(stage.mixes_channels for stage in chain[1:])
    best = {}
    for group_unit in (0, unit) if has_groups else (0,):
        candidates = {
            cut: step_costs.chain_cycles(chain, cut, images, cache)
            for count in step_costs.thread_counts(threads, cycles)
            for cut in _candidates(chain, images, count, cache, group_unit)
        }
        ranks = {
            cut: step_costs.on_uneven_cores(cost, images * cut.strips * cut.groups, cut.threads)
            for cut, cost in candidates.items()
        }
        best[min(ranks, key=ranks.__getitem__)] = min(candidates.values())
    return best


def _candidates(
    chain: Sequence[Footprint], images: int, threads: int, cache: int, unit: int
) -> Iterator[Cut]:
    """`unit` is the fewest channels in a group, or 0 for no groups."""
    head, sizes = chain[0], {unit}
    if unit and head.passes > 1:  # passes pay only if a call has several panels
        sizes.add(round_up(ceil_div(head.channels, max(threads, 2)), unit))
    for size in sorted(sizes):
        # Without groups of channels, in a longer chain each call does all of an operator's own groups.
        groups = ceil_div(head.channels, size) if size else head.groups if len(chain) == 1 else 1
        counts = _strip_counts(images * groups, threads)
        if size and head.mixes_channels:  # every group reads the strip's input, which should stay in cache
            counts |= {(fitting := ceil_div(head.input_bytes, cache // 2) or 1), round_up(fitting, threads)}
        needs = working_set(chain, groups, size > 0)
        for strips in sorted({min(count, chain[-1].height) for count in counts}):
            yield Cut(threads, size, groups, strips, *_band(chain[-1], needs, strips, size > 0, cache))


def _strip_counts(pieces: int, threads: int) -> set[int]:
    """Those to try for work that already falls into so many pieces."""
    if threads == 1 or pieces >= step_costs.TASKS_PER_THREAD * threads:
        return {1}
    even = threads // math.gcd(threads, pieces)
    counts = {1, *[even * count for count in _STRIPS_PER_THREAD]}
    if pieces > 1:
        counts.update(range(2, min(_STRIPS_PER_THREAD[-1] * threads // pieces, _MOST_FEW_STRIPS) + 1))
    return counts


def _band(last: Footprint, needs: WorkingSet, strips: int, by_channels: bool, cache: int) -> tuple[int, int]:
    """Its rows, and the most pixels that it may have at other sizes."""
    rows = ceil_div(last.height, strips)
    room = cache // (_GROUP_DIVISOR if by_channels else _BAND_DIVISOR)
    fitting = int((room - needs.halo_bytes) / needs.row_bytes) if needs.row_bytes else rows
    most = max(fitting, ceil_div(costs.LEAST_BAND_PIXELS, last.width))
    return ceil_div(rows, ceil_div(rows, most)), most * last.width if needs.row_bytes else 0
