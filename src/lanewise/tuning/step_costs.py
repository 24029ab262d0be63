"""The estimates for steps: memory, work that is done twice, and threads. They are in cycles too."""

import math
from collections.abc import Sequence

from lanewise.shapes.sizes import ceil_div
from lanewise.tuning import costs
from lanewise.tuning.footprints import Cut, Footprint, working_set

TASKS_PER_THREAD = 8  # at most
CALL = 80
_LEAST_SHARED = 8000  # less is not worth handing to another core
_WORTH_WAKING = 40_000  # of a plan, for each thread beyond the second
_BARRIER, _BARRIER_PER_THREAD = 1300, 100
_TASK = 120  # to claim one, and to read its records
_SLOW_CORE = 0.05  # the share of a task by which cores differ in speed
_NEAR_BYTE = 0.015  # what arithmetic does not hide of a byte from the core's own cache
_FAR_BYTE = 0.07  # from the shared cache or another core
_MEMORY_BYTE = 0.1  # more, from main memory
_MOVED_BYTE = 0.04  # with no arithmetic to hide it
_FIRST_LEVEL = 16  # the first-level cache is about this many times smaller than the second
_SHARED_LEVEL = 12  # and one's part of the third about this many times larger
_FETCHING_PIXELS = 24  # in a call; so many hide the fetching of the next panel
_TALL = 16  # with this many rows for each thread, and small weights, rows are always the better cut


def memory_bound(cycles: float, weight_bytes: float, tensor_bytes: float) -> float:
    """The time of work that also has to read and write so much."""
    return max(cycles, weight_bytes / costs.WEIGHT_BYTES_PER_CYCLE + tensor_bytes * _MOVED_BYTE)


def helpful_threads(threads: int, cycles: float) -> int:
    """For a whole plan."""
    return min(threads, 2 + int(cycles) // _WORTH_WAKING)


def thread_counts(threads: int, cycles: float) -> list[int]:
    """Those to try for a step."""
    if cycles < _LEAST_SHARED:
        return [1]
    halved = [ceil_div(threads, 1 << shift) for shift in range((threads - 1).bit_length() + 1)]
    return [threads] if cycles > threads * threads * _BARRIER_PER_THREAD * TASKS_PER_THREAD**2 else halved


def makespan(cycles: float, pieces: int, largest: float, threads: int) -> float:
    """The time of the busiest thread. `largest` is the share of the largest piece."""
    if threads == 1:
        return cycles
    rounds = ceil_div(pieces, threads)
    busiest = cycles * ((rounds - 1) / pieces + largest)
    return busiest + min(rounds, TASKS_PER_THREAD) * _TASK + _BARRIER + threads * _BARRIER_PER_THREAD


def on_uneven_cores(cycles: float, pieces: int, threads: int) -> float:
    """With the wait for a slow core, which others can help only if it has several tasks.

    That ranks the cuts of one kind. Between kinds it would favour those that move data between cores.
    """
    return cycles * (1 + _SLOW_CORE * (threads > 1) / min(ceil_div(pieces, threads), TASKS_PER_THREAD))


def chain_cycles(chain: Sequence[Footprint], cut: Cut, images: int, cache: int) -> float:
    """For a chain of stages that is cut up like this."""
    head, last = chain[0], chain[-1]
    by_channels = cut.group_channels > 0
    if by_channels and last.height >= _TALL * cut.threads and head.weight_bytes <= cache // _FIRST_LEVEL:
        return math.inf
    needs = working_set(chain, cut.groups, by_channels)
    rows = ceil_div(last.height, cut.strips)
    bands = ceil_div(rows, cut.band) * cut.strips
    cores = min(cut.strips, cut.threads)  # that each read all the weights
    held = cut.band * needs.row_bytes + needs.halo_bytes

    def per_byte(size: float) -> float:
        return _NEAR_BYTE if size <= cache // 2 else _FAR_BYTE

    cycles = (
        sum([_in_bands(stage, bands, last.height, cores) for stage in chain])
        + CALL * len(chain) * bands * cut.groups
    )
    cycles += needs.halo_cycles * (cut.strips - 1)
    cycles += needs.halo_bytes * cut.groups * (bands - cut.strips) * _MOVED_BYTE

    outside = head.input_bytes + last.output_bytes
    crosses_cores = by_channels and cut.threads > 1
    cycles += outside * (_FAR_BYTE if crosses_cores else per_byte(outside * images / cut.threads))

    if outside * images > cache * _SHARED_LEVEL:
        cycles += outside * _MEMORY_BYTE

    weights = sum([stage.weight_bytes for stage in chain])
    cycles += weights * (cores * _FAR_BYTE + (bands - cores) * per_byte((weights + held) / cut.groups))
    if held > cache // _FIRST_LEVEL:
        cycles += sum([stage.output_bytes for stage in chain[:-1]]) * per_byte(held)
    if by_channels and head.mixes_channels:  # every group reads its strip's whole input
        other_cores = min(cut.threads / cores, cut.groups) - 1
        cycles += head.input_bytes * (
            cut.groups * per_byte(head.input_bytes / cut.strips) + other_cores * _FAR_BYTE
        )

    group = cut.group_channels / head.channels if by_channels else 1 / cut.groups
    return makespan(
        images * cycles, images * cut.strips * cut.groups, rows / last.height * group / images, cut.threads
    )


def _in_bands(stage: Footprint, bands: int, height: int, cores: int) -> float:
    """A short band may not fill its tiles. Few pixels use the weights faster than those can arrive."""
    cycles = stage.cycles
    if stage.tile and bands > 1:
        rows = [
            max(count * stage.height // height, 1) for count in (height // bands, ceil_div(height, bands))
        ]
        mean = sum([costs.flat_pixel(stage.tile, count * stage.width) for count in rows]) / len(rows)
        cycles *= mean / costs.flat_pixel(stage.tile, stage.height * stage.width)
    cycles += bands * stage.band_cycles
    arriving = stage.far_bytes / costs.WEIGHT_BYTES_PER_CYCLE
    if cores > 1:  # each waits for all the weights, unless it has the tiles to fetch them ahead
        cycles += cores * arriving * max(1 - stage.height * stage.width / bands / _FETCHING_PIXELS, 0)
    return max(cycles, arriving, cores * stage.far_bytes * _MEMORY_BYTE)
