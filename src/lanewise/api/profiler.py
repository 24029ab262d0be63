"""Times each step of a model, in its place in a whole run so that the caches are as they would be."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from lanewise.api.roofline import SHORTEST_SECONDS, peak_bandwidth, peak_flops
from lanewise.api.running import OpenModel
from lanewise.executable.steps import StepInfo
from lanewise.graph.node import Array
from lanewise.program.parts import Fallback
from lanewise.program.source import FallbackFunction
from lanewise.runtime.watching import ReadyPlan, Watcher
from lanewise.targets import Target

_LEAST_RUNS, _MOST_RUNS, _ENOUGH_SECONDS = 5, 200, 0.5


@dataclass(frozen=True)
class StepProfile:
    nodes: tuple[str, ...]  # of the model file
    kernel: str
    shape: tuple[int, ...]  # of the result
    seconds: float
    flops: int  # two for each multiply-add of the plain algorithm
    bytes: int  # read and written, apart from what stays in a fused step
    limit_seconds: float  # the longer of the arithmetic at this machine's peak and a plain copy of the bytes
    arithmetic: str = ""  # the types in which it multiplies, such as "int8 + float32"

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9

    @property
    def gbps(self) -> float:
        return self.bytes / self.seconds / 1e9

    @property
    def share_of_limit(self) -> float:
        return self.limit_seconds / self.seconds


class _Stopwatch(Watcher):
    """Times each step of each plan, and each fallback, in one call."""

    def __init__(self) -> None:
        self.plans: list[tuple[ReadyPlan, list[float]]] = []
        self.fallbacks: list[tuple[Fallback, StepProfile, float]] = []

    def plan(self, plan: ReadyPlan) -> None:
        """The empty range at the end measures the cost of a call, which is taken off later."""
        times: list[float] = []
        for steps in (*[range(i, i + 1) for i in range(len(plan.template.steps))], range(0)):
            start = time.perf_counter()
            plan.walk(steps)
            times.append(time.perf_counter() - start)
        self.plans.append((plan, times))

    def fallback(
        self, part: Fallback, function: FallbackFunction, arrays: Sequence[Array]
    ) -> Sequence[Array]:
        start = time.perf_counter()
        results = function(arrays)
        seconds = time.perf_counter() - start
        step = _in_python((part.label,), f"{part.operator} in NumPy", arrays, results)
        self.fallbacks.append((part, step, seconds))
        return results

    def seconds(self) -> dict[Hashable, float]:
        """By part and step, summed over the trips of a loop."""
        found: dict[Hashable, float] = defaultdict(float)
        for plan, (*times, empty) in self.plans:
            call = min([empty, *times])  # a large last step leaves the caches cold for the empty one
            for number, seconds in enumerate(times):
                found[plan.subgraph, number] += plan.images * (seconds - call)
        for fallback, _, seconds in self.fallbacks:
            found[fallback.outputs] += seconds
        return found

    def untimed_steps(self, target: Target) -> dict[Hashable, StepProfile]:
        found: dict[Hashable, StepProfile] = {}
        for plan, _ in self.plans:
            for number, step in enumerate(plan.steps):
                this, key = _untimed(step, plan, target), (plan.subgraph, number)
                found[key] = _together(found[key], this) if key in found else this
        for fallback, this, _ in self.fallbacks:
            earlier = found.get(fallback.outputs)
            found[fallback.outputs] = _together(earlier, this) if earlier else this
        return found


def _untimed(step: StepInfo[int], plan: ReadyPlan, target: Target) -> StepProfile:
    computing = sum(2 * count / peak_flops(target, kind) for kind, count in step.products)
    limit = max(computing, step.bytes / peak_bandwidth(step.bytes)) / plan.threads
    return StepProfile(
        step.nodes,
        step.label,
        step.shape,
        seconds=0,
        flops=plan.images * 2 * step.multiply_adds,
        bytes=plan.images * step.bytes,
        limit_seconds=plan.images * limit,
        arithmetic=step.arithmetic,
    )


def _in_python(
    nodes: tuple[str, ...], kernel: str, inputs: Iterable[object], outputs: Sequence[object]
) -> StepProfile:
    """A fallback's operand can be a sequence or absent, and then has no shape or bytes."""
    size = sum([getattr(array, "nbytes", 0) for array in (*inputs, *outputs)])
    shape = getattr(outputs[0], "shape", ())
    return StepProfile(nodes, kernel, shape, seconds=0, flops=0, bytes=size, limit_seconds=0)


def _together(a: StepProfile, b: StepProfile) -> StepProfile:
    limit = a.limit_seconds + b.limit_seconds
    return replace(a, flops=a.flops + b.flops, bytes=a.bytes + b.bytes, limit_seconds=limit)


def profile_calls(model: OpenModel, feeds: Mapping[str, ArrayLike]) -> list[StepProfile]:
    """The steps of generated code, then the fallbacks, and last whatever else a plain call takes."""
    call = partial(model.run, feeds)
    outputs = call(first := _Stopwatch())  # which may compile
    steps = first.untimed_steps(model.target)
    python = _in_python((), "Python", feeds.values(), [*outputs.values()])
    wholes: list[float] = []
    runs: list[list[float]] = []
    deadline = time.perf_counter() + _ENOUGH_SECONDS
    while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < deadline):
        call(watch := _Stopwatch())
        seconds = watch.seconds()
        runs.append([seconds[key] for key in steps])
        start = time.perf_counter()
        call()
        wholes.append(time.perf_counter() - start)
    whole = float(np.percentile(wholes, 10))
    # The steps are seldom all at their best in one run, so their total comes from whole runs.
    # Timed one at a time they can also take longer than a plain call, and are then scaled to fit it.
    in_python = max(whole - float(np.percentile(np.sum(runs, axis=1), 10)), SHORTEST_SECONDS)
    times = np.maximum(np.percentile(runs, 10, axis=0), SHORTEST_SECONDS)
    in_steps = max(whole - in_python, SHORTEST_SECONDS)
    times = np.append(times * in_steps / max(times.sum(), SHORTEST_SECONDS), in_python)
    return [
        replace(step, seconds=t) for step, t in zip([*steps.values(), python], times.tolist(), strict=True)
    ]
