"""Register tiles, chosen by what they cost in issue slots on a core with two multiply-add units."""

from collections.abc import Iterator
from functools import lru_cache

from lanewise.graph.sizes import ceil_div
from lanewise.kernels.tiles import Tiling
from lanewise.targets import Target

_IN_FLIGHT = 8  # independent sums that hide the latency of a multiply-add
_LOAD_COST = 0.1  # loads have their own units, but share the front end and the caches
_WIDEST_TILE = 14
_TYPICAL_WIDTHS = (20, 50, 100)  # stand in for a width that is not known
_CLOSE_ENOUGH = 1.015  # the earliest such candidate wins, so that layers share kernels


def _tilings(most: int, width: int | None) -> Iterator[Tiling]:
    for large in range(min(most, width or most), 0, -1):
        for small in (large - 1, large, large * 2 // 3):
            if small > 0 and (width is None or small <= width):
                yield Tiling(large, small)


def _row_cost(tiling: Tiling, width: int | None, vectors: int, overhead: float) -> float:
    return sum(
        count
        * (max(size * vectors, size + vectors, _IN_FLIGHT) + _LOAD_COST * (size + vectors) + overhead)
        / run
        for run in ((width,) if width else _TYPICAL_WIDTHS)
        for size, count in tiling.counts(run).items()
    )


@lru_cache(maxsize=1024)
def convolution_tile(target: Target, channels: int, width: int | None, strided: bool) -> tuple[Tiling, int]:
    """The tiling of a row, and the vectors in a panel. A `strided` source needs a register per pixel."""
    total, costs = ceil_div(channels, target.lanes), {}
    for vectors in (2, 3, 4, 1, 6, 8):
        spare = target.registers - vectors - (not target.fuses_multiply_add)
        most = spare // (vectors + 1) if target.multiplies_by_lane else (spare - 1) // vectors
        if width == 1:  # each weight is used once, and needs no register to wait in
            most = int(target.fuses_multiply_add or spare > vectors)
        panels, rest = divmod(total, vectors)
        for tiling in (
            _tilings(min(most, 6 if strided else _WIDEST_TILE, target.registers - 4), width) if panels else ()
        ):
            cost = panels * _row_cost(tiling, width, vectors, 0)
            costs[tiling, vectors] = cost + (rest and _row_cost(tiling, width, rest, 0) + 0.01 * cost)
    best = min(costs.values())
    return next(choice for choice, cost in costs.items() if cost <= best * _CLOSE_ENOUGH)


def fits_in_registers(target: Target, taps: int) -> bool:
    return taps <= target.registers - _IN_FLIGHT - 1


@lru_cache(maxsize=1024)
def channelwise_tile(target: Target, weights: int, width: int | None) -> Tiling:
    """`weights` vectors stay in registers beside the tile."""
    most = min(target.registers - weights - 1 - (not target.fuses_multiply_add), _WIDEST_TILE)
    if width is None:
        return Tiling(min(most, _IN_FLIGHT), _IN_FLIGHT // 2)

    def cost(tiling: Tiling) -> float:
        return _row_cost(tiling, width, 1, 1.5) * (1 if tiling.small == tiling.large else 1.05)

    return min(_tilings(most, width), key=cost)._replace(singles=False)
