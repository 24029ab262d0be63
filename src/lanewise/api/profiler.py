"""Times each step of a program, in its place in a whole run so that the caches are as they would be."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lanewise.api.roofline import peak_bandwidth, peak_flops
from lanewise.graph.node import Array
from lanewise.runtime.program import Program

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


def profile_program(program: Program, arrays: Sequence[Array]) -> Iterator[StepProfile]:
    plan = program.plan
    runs: list[list[float]] = []

    def timed_steps() -> Iterator[range]:
        """The empty range at the end measures the cost of a call, which is then taken off."""
        runs.append([])
        for step in (*[range(i, i + 1) for i in range(len(plan.steps))], range(0)):
            start = time.perf_counter()
            yield step
            runs[-1].append(time.perf_counter() - start)

    deadline = time.perf_counter() + _ENOUGH_SECONDS
    while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < deadline):
        program.run(arrays, timed_steps())
    *times, call = np.percentile(runs, 10, axis=0).tolist()
    for step, seconds in zip(plan.steps, times, strict=True):
        flops = 2 * step.multiply_adds
        computing = sum(2 * count / peak_flops(plan.target, kind) for kind, count in step.products)
        limit = max(computing, step.bytes / peak_bandwidth(step.bytes)) / plan.threads
        seconds = max(seconds - call, call / 10)
        n = plan.passes
        yield StepProfile(
            step.nodes,
            step.label,
            step.shape,
            n * seconds,
            n * flops,
            n * step.bytes,
            n * limit,
            step.arithmetic,
        )
