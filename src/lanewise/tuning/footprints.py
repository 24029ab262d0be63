"""What the cost model knows of a stage, and of a way to cut a chain of stages into tasks."""

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.kernels.support.tiles import PanelTile

_WAITING_BYTES = 4  # of a sum between two passes


class Footprint(NamedTuple):
    """A stage, for one image."""

    cycles: float
    band_cycles: float  # more, for each band
    height: int  # of the output
    width: int
    input_bytes: int
    output_bytes: int
    weight_bytes: int
    far_bytes: int  # of those, which have left the core's cache since the last call
    span: int  # of the window, in rows
    stride: int
    channels: int
    channel_unit: int
    mixes_channels: bool
    groups: int
    passes: int  # over the input channels
    tile: PanelTile | None  # of a product whose tiles span rows, and so depend on how those are cut


class Cut(NamedTuple):
    threads: int
    group_channels: int  # 0 for all
    groups: int
    strips: int  # runs of rows that are computed independently
    band: int  # rows per call of the last stage
    band_pixels: int  # the most that a band may have, from which it follows at other sizes; 0 for any number


class WorkingSet(NamedTuple):
    """What a chain needs in the cache. Its halo is the rows that neighbouring bands both read."""

    row_bytes: float  # for each row of the last stage
    halo_bytes: float
    halo_cycles: float  # to compute the halo again, at the top of each strip


def working_set(chain: Sequence[Footprint], groups: int, by_channels: bool) -> WorkingSet:
    rows, halo = 1, 0  # of each stage's output, for one row of the last
    row_bytes = halo_bytes = halo_cycles = 0.0
    for position, stage in enumerate(reversed(chain)):
        if position:  # the last stage writes to the arena, the others to scratch
            row_size = stage.output_bytes / stage.height / groups
            row_bytes += rows * row_size
            halo_bytes += halo * row_size
        if stage.passes > 1:
            row_bytes += rows * stage.channels * stage.width * _WAITING_BYTES / groups
        halo_cycles += halo * stage.cycles / stage.height
        rows *= stage.stride
        halo = halo * stage.stride + max(stage.span - stage.stride, 0)
    head = chain[0]
    if head.mixes_channels and (head.passes > 1 or not by_channels):  # every panel reads the input again
        row_bytes += head.input_bytes / head.passes / chain[-1].height / (1 if by_channels else groups)
    return WorkingSet(row_bytes, halo_bytes, halo_cycles)
