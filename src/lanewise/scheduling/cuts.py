"""The ways to cut a chain of stages into tasks, each with its cost.

A chain is cut into strips of rows, or first into groups of channels if every stage after the first keeps
channels apart. A strip is computed a band of rows at a time, so that what lies between stages stays in cache.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

from lanewise.lowering.calls import Stage
from lanewise.shapes.sizes import ceil_div, estimate, round_up
from lanewise.tuning import costs
from lanewise.tuning.footprints import Cut, Footprint, WorkingSet, working_set

_GROUP_DIVISOR, _BAND_DIVISOR = 4, 2  # a band may fill the cache's size over this
_STRIPS_PER_THREAD = 4
_SPENT_ON_BALANCE = 0.03  # the share of the work that may be done twice to get that many


def footprint(stage: Stage) -> Footprint:
    """At typical sizes, so that one cut serves a whole bucket of them."""
    batch, channels, height, width = map(estimate, stage.output.shape)
    family = (stage, *stage.siblings)
    return Footprint(
        cycles=sum([estimate(member.cycles) for member in family]) / batch,
        height=estimate(stage.height),
        width=width,
        input_bytes=estimate(stage.input.stored_bytes) // batch,
        output_bytes=channels * height * width * stage.output.dtype.itemsize * len(family),
        weight_bytes=sum([estimate(member.weight_bytes) for member in family]),
        span=estimate(stage.rows.span),
        stride=stage.rows.stride,
        channels=estimate(stage.channels),
        channel_unit=stage.channel_unit,
        mixes_channels=stage.mixes_channels,
        groups=stage.groups,
        passes=stage.passes,
    )


@lru_cache(maxsize=4096)
def cuts(chain: tuple[Footprint, ...], images: int, threads: int, cache: int) -> dict[Cut, float]:
    cycles = int(images * sum([stage.cycles for stage in chain]))
    threads = max(min(threads, cycles // costs.LEAST_TASK), 1)
    candidates = [_cut(chain, images, threads, cache, 0)]
    unit = math.lcm(*[stage.channel_unit for stage in chain])  # 0 if any stage's is
    if 0 < unit < chain[0].channels and not any(stage.mixes_channels for stage in chain[1:]):
        candidates.append(_cut(chain, images, threads, cache, unit))
    return {cut: costs.step(chain, cut, images, cache) for cut in candidates}


def _cut(chain: Sequence[Footprint], images: int, threads: int, cache: int, group_channels: int) -> Cut:
    head, last = chain[0], chain[-1]
    if group_channels:
        groups = ceil_div(head.channels, group_channels)
    else:  # in a longer chain each call does all of an operator's own groups
        groups = head.groups if len(chain) == 1 else 1
    needs = working_set(chain, groups, group_channels > 0)
    if group_channels and head.mixes_channels:
        # Every group reads the strip's input, which must stay in cache.
        strips = ceil_div(head.input_bytes, cache // 2)
        strips = round_up(strips, threads) if strips > 1 else 1
    else:
        strips = _strips_for_balance(chain, needs, images, groups, threads, cache)
    strips = min(max(strips, 1), last.height)

    rows = ceil_div(last.height, strips)
    room = cache // (_GROUP_DIVISOR if group_channels else _BAND_DIVISOR)
    fitting = int((room - needs.halo_bytes) / needs.row_bytes) if needs.row_bytes else rows
    most = max(fitting, ceil_div(costs.LEAST_BAND_PIXELS, last.width))
    band = ceil_div(rows, ceil_div(rows, most))
    band_pixels = most * last.width if needs.row_bytes else 0
    return Cut(threads, group_channels, groups, strips, band, band_pixels)


def _strips_for_balance(
    chain: Sequence[Footprint], needs: WorkingSet, images: int, groups: int, threads: int, cache: int
) -> int:
    if images * groups >= _STRIPS_PER_THREAD * threads:
        return 1
    strips = threads // math.gcd(threads, images)
    if threads > 1 and images * groups == 1 and sum([stage.weight_bytes for stage in chain]) < cache // 2:
        # Cores differ in speed. With smaller strips, one that finishes early can help the others.
        budget = sum([stage.cycles for stage in chain]) * _SPENT_ON_BALANCE
        affordable = budget / (needs.halo_cycles + costs.CALL * len(chain))
        pixels = chain[-1].height * chain[-1].width
        most = min(affordable, pixels / costs.LEAST_BAND_PIXELS, threads * _STRIPS_PER_THREAD)
        strips *= max(int(most) // strips, 1)
    return strips
