"""A simulation of many cores on few: each task is timed alone, and the tasks are dealt to ideal cores.

It sees too few tasks, uneven tasks, work done twice and barriers. It does not see cores that compete for
memory, or data that moves between them.
"""

import ctypes
import heapq
import time
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

import lanewise
from benchmarks.suite import ModelFiles
from lanewise.codegen.system import SystemBuilder
from lanewise.compiler.code import machine_code, symbol_for
from lanewise.driver.tasks import PlanJob
from lanewise.driver.walker import Walk
from lanewise.driver.worker import Serve
from lanewise.executable.table import HEAD_WORDS, RUN_TASK, STEP_WORDS, StepEntry
from lanewise.runtime.linked_code import load_code
from lanewise.runtime.loader import for_generated_code, native_function
from lanewise.runtime.pool import process_pool
from lanewise.runtime.watching import ReadyPlan, Watcher
from lanewise.settings import host_target
from lanewise.targets import Target

COUNTS = (4, 8, 16, 32)
CROWDING = 8  # threads for each real processor, in the race that shows what too many cost
_RUNS_PER_ROUND = 3
_MOST_TASKS = 1 << 16
_REAL, _CLOCK, _TABLE, _TIMES = range(4)  # words of the log
_BARRIER_STEPS, _BARRIER_TASK_SPINS, _BARRIER_RUNS_PER_ROUND = 500, 100, 50


class TimedStep(NamedTuple):
    threads: int
    tasks: np.ndarray  # seconds


@cache
def _log() -> np.ndarray:
    log = np.zeros(_TIMES + _MOST_TASKS, np.int64)
    log[_CLOCK] = for_generated_code(ctypes.CDLL(None).clock_gettime)
    return log


@dataclass(frozen=True)
class _TimedTask:
    """Stands in for a plan's `run_task`, and notes the nanoseconds that the real one takes."""

    log: int
    is_hot = True

    def ir(self, target: Target, symbol: str) -> str:
        k = SystemBuilder(target)
        job, task, thread = k.pointer_parameter("ptr"), k.integer_parameter(), k.integer_parameter()
        is_flushing, clock = k.pointer_parameter(), k.local("i64", 2)
        k.store_own(k.scalar(self.log), clock)
        log = k.load_pointer(clock.to("ptr"), "i64")

        def now():
            k.call(k.load_pointer((log + _CLOCK).to("ptr"), "i8"), time.CLOCK_MONOTONIC, clock)
            return k.load_own(clock) * 10**9 + k.load_own(clock + 1)

        start = now()
        k.call(k.load_pointer((log + _REAL).to("ptr"), "i8"), job, task, thread, is_flushing)
        k.store_own(now() - start, log + _TIMES + task)
        k.store_pointer(PlanJob.load(k, job).table, (log + _TABLE).to("ptr"))
        return k.finish(symbol)


@dataclass(frozen=True)
class _IdleTask:
    """Long enough that a thread does not finish its own and take the other's."""

    is_hot = True

    def ir(self, target: Target, symbol: str) -> str:
        k = SystemBuilder(target)
        for _ in k.range(0, _BARRIER_TASK_SPINS):
            k.spin_hint()
        return k.finish(symbol)


@cache
def _address(function) -> int:
    symbol = symbol_for(function, host_target())
    return load_code(machine_code({symbol: function}, host_target()))[symbol]


class _TaskClock(Watcher):
    """Walks each plan on one thread, so every task finds the caches as the one before left them."""

    def __init__(self) -> None:
        self.steps: list[TimedStep] = []

    def plan(self, plan: ReadyPlan) -> None:
        kernels, log = plan.frame.sites[plan.subgraph].last_used.kernels, _log()
        if sum(step.tasks for step in plan.steps) > _MOST_TASKS:
            raise ValueError("the plan has too many tasks to time")
        log[_REAL], kernels[RUN_TASK], plan.threads = (
            kernels[RUN_TASK],
            _address(_TimedTask(log.ctypes.data)),
            1,
        )
        plan.walk(range(len(plan.steps)))
        kernels[RUN_TASK] = log[_REAL]
        words = ctypes.string_at(int(log[_TABLE]), 8 * (HEAD_WORDS + len(plan.steps) * STEP_WORDS))
        for step in map(StepEntry._make, np.frombuffer(words, np.int64)[HEAD_WORDS:].reshape(-1, STEP_WORDS)):
            seconds = log[_TIMES:][step.first_task : step.end_task] * 1e-9
            self.steps += [TimedStep(int(step.threads), seconds)] * plan.images


def task_times(
    files: ModelFiles, name: str, counts: tuple[int, ...], rounds: int
) -> dict[int, list[TimedStep]]:
    """The least time of each task, in the plan for each count. The plans take turns, as speed drifts."""
    job = files.job(name, 1)
    models = {count: lanewise.load(job.path, count) for count in counts}
    runs: dict[int, list[list[TimedStep]]] = {count: [] for count in counts}
    for _ in range(rounds):
        for count, model in models.items():
            for _ in range(_RUNS_PER_ROUND):
                clock = _TaskClock()
                model._loaded().run(job.feeds, clock)
                runs[count].append(clock.steps)
    return {
        count: [
            TimedStep(same[0].threads, np.min([x.tasks for x in same], axis=0))
            for same in zip(*each, strict=True)
        ]
        for count, each in runs.items()
    }


def makespan(step: TimedStep, barrier: float) -> float:
    free = [0.0] * step.threads
    for seconds in step.tasks:
        heapq.heapreplace(free, free[0] + seconds)
    return max(free) + barrier * (step.threads > 1)


def barrier_seconds(rounds: int) -> float:
    """What a step of two equal tasks takes on two real threads, beyond half its time on one."""
    steps = [StepEntry(2, 2 * number, 2 * number + 2) for number in range(_BARRIER_STEPS)]
    table, kernels = np.array([2, 0, *np.ravel(steps)]), np.array([_address(_IdleTask())])
    walk = native_function(_address(Walk()), None, *[ctypes.c_void_p] * 7)
    arguments = table.ctypes.data, kernels.ctypes.data, kernels.ctypes.data, 0, 0, _BARRIER_STEPS

    def seconds(threads: int) -> float:
        start = time.perf_counter()
        process_pool().run(walk, arguments, _address(Serve()), threads)
        return time.perf_counter() - start

    excess = [seconds(2) - seconds(1) / 2 for _ in range(rounds * _BARRIER_RUNS_PER_ROUND)]
    return float(np.median(excess)) / _BARRIER_STEPS


def measure(files: ModelFiles, name: str, barrier: float, rounds: int) -> dict[str, dict[str, float]]:
    """For each count of cores, the speed-up, and the work over that of one thread's plan."""
    plans = task_times(files, name, (1, *COUNTS), rounds)
    alone = sum(step.tasks.sum() for step in plans.pop(1))
    return {
        str(count): {
            "speed-up": alone / sum(makespan(step, barrier) for step in steps),
            "work": sum(step.tasks.sum() for step in steps) / alone,
        }
        for count, steps in plans.items()
    }
