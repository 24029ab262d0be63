"""The register tiles that fit a target, each with its cost."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from lanewise.codegen.products import Product
from lanewise.graph.node import INT16
from lanewise.kernels.support.tiles import Tiling
from lanewise.shapes.sizes import ceil_div
from lanewise.targets import Target
from lanewise.tuning import costs

_WIDEST = 14
_WIDEST_STRIDED = 6  # pixels a run-time stride apart need an address register each
_WIDEST_RELOADED = 4  # vectors in a panel that keeps only two of them in registers
_PANELS = (2, 3, 4, 1, 6, 8)  # vectors, in order of preference
_CROSSED_PANELS = (2, 3)  # one vector is held up by loads of inputs, and four by loads of weights


class PanelTile(NamedTuple):
    tiling: Tiling
    vectors: int


def _tilings(most: int, width: int | None) -> Iterator[Tiling]:
    for large in range(min(most, width or most), 0, -1):
        for small in (large - 1, large, large * 2 // 3):
            if small > 0:
                yield Tiling(large, small)


@lru_cache(maxsize=1024)
def convolution_tiles(
    target: Target,
    product: Product,
    channels: int,
    width: int | None,
    strided: bool,
    near_weights: bool = False,
) -> dict[PanelTile, float]:
    """With `near_weights`, a panel is in the cache for nearly all of its tiles."""
    total, reloads = ceil_div(channels, target.lanes), near_weights and product.reloads_weights(target)
    panels = _CROSSED_PANELS if product.crossed and total > 1 else _PANELS
    widest = min(_WIDEST_STRIDED if strided else _WIDEST, target.registers - 4)
    return {
        PanelTile(tiling, vectors): costs.convolution_tile(tiling, vectors, total, width, reloads)
        for vectors in panels
        if vectors <= total
        for tiling in _tilings(min(_most_pixels(target, product, vectors, width, reloads), widest), width)
    }


def _most_pixels(target: Target, product: Product, vectors: int, width: int | None, reloads: bool) -> int:
    """Registers hold the sums, the inputs, and a vector of weights for each vector of the panel."""
    held = min(vectors, 2) if reloads and vectors <= _WIDEST_RELOADED else vectors
    spare = target.registers - held - product.needs_register(target)
    if product.crossed:  # two words of each factor, and the two sums of them
        return (target.registers - 2 * vectors - 4) // vectors
    if width == 1:  # each weight is used once, and needs no register to wait in
        return int(not product.needs_register(target) or spare > vectors)
    if target.multiplies_by_lane:  # a register of inputs holds a block of one pixel, or words of several
        spare -= product.input == INT16  # only the lower registers can give a 16-bit lane
        return spare * product.depth // (vectors * product.depth + 1)
    return (spare - 1) // vectors


def fits_in_registers(target: Target, taps: int) -> bool:
    return taps <= target.registers - costs.SUMS_IN_FLIGHT - 1


@lru_cache(maxsize=1024)
def channelwise_tiles(target: Target, weights: int, width: int | None) -> dict[Tiling, float]:
    """`weights` vectors stay in registers beside the tile."""
    most = min(target.registers - weights - 1 - (not target.fuses_multiply_add), _WIDEST)
    if width is None:
        tilings = [Tiling(min(most, costs.SUMS_IN_FLIGHT), costs.SUMS_IN_FLIGHT // 2)]
    else:
        tilings = [tiling._replace(singles=False) for tiling in _tilings(most, width)]
    return {tiling: costs.channelwise_tile(tiling, width) for tiling in tilings}
