"""How a sweep is cut into tasks: along its own axis, and along up to two others if that one is short."""

import math
from functools import lru_cache
from typing import NamedTuple

from lanewise.lowering.calls import KernelCall, Sweep
from lanewise.shapes.sizes import ceil_div, estimate
from lanewise.tuning import step_costs


class SweepCut(NamedTuple):
    threads: int
    runs: int  # of its own axis
    other_axes: int  # that go index by index


def typical_cycles(call: KernelCall) -> float:
    """On one thread, whether arithmetic or memory bounds it."""
    if isinstance(call, Sweep):
        moved = sum([estimate(view.stored_bytes) for view in call.views])
        return step_costs.memory_bound(estimate(call.cycles), 0, moved)
    family = (call, *call.siblings)
    cycles, weights = (
        sum([estimate(x.cycles) for x in family]),
        sum([estimate(x.weight_bytes) for x in family]),
    )
    return step_costs.memory_bound(cycles, weights, 0)


def sweep_cut(sweep: Sweep, threads: int) -> SweepCut:
    cycles = typical_cycles(sweep)
    if (counts := step_costs.thread_counts(threads, cycles)) == [1]:
        return SweepCut(1, 1, 0)
    units, others = max(estimate(ceil_div(sweep.items, sweep.unit)), 1), map(estimate, sweep.other_axes)
    return _cheapest(cycles, units, tuple(others), sweep.setup, tuple(counts))


@lru_cache(maxsize=4096)
def _cheapest(
    cycles: float, units: int, others: tuple[int, ...], setup: float, counts: tuple[int, ...]
) -> SweepCut:
    candidates = {}
    for threads in counts:
        for axes in range(len(others) + 1):
            indices = max(math.prod(others[:axes]), 1)
            shares = [threads * tasks for tasks in range(1, step_costs.TASKS_PER_THREAD + 1)]
            for runs in sorted({min(max(share // indices, 1), units) for share in shares}):
                total = cycles * (1 + setup * (runs - 1) / units) + indices * runs * step_costs.CALL
                largest = ceil_div(units, runs) / units / indices
                time = step_costs.makespan(total, indices * runs, largest, threads)
                candidates[SweepCut(threads, runs, axes)] = step_costs.on_uneven_cores(
                    time, indices * runs, threads
                )
    return min(candidates, key=candidates.__getitem__)
