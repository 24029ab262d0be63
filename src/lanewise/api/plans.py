"""Runs a subgraph of native operators on inputs of any shape, planning once for each."""

import hashlib
import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from lanewise.compiler.gc_pause import gc_paused
from lanewise.compiler.pipeline import plan_graph, plan_in_passes
from lanewise.compiler.tracing import trace
from lanewise.errors import ModelError, refusing
from lanewise.executable.table import MOST_TASKS
from lanewise.graph.limits import Limits, applying, require_within
from lanewise.graph.node import Array, Graph
from lanewise.graph.source import Source, Subgraph
from lanewise.runtime.memory import Constants
from lanewise.runtime.program import Program, Workspaces
from lanewise.targets import Target

_KEPT_PLANS, _KEPT_BYTES = 32, 32 << 20  # for each subgraph
_clock = itertools.count()


def run_graph(graph: Graph, arrays: Sequence[Array], target: Target, threads: int) -> list[Array]:
    """Plans and runs a graph once. The arrays must be in C order and match its inputs."""
    program = Program(plan_graph(graph, target, threads), len(arrays), Constants(), Workspaces())
    outputs = program.new_outputs()
    program.run([*arrays, *outputs])
    return outputs


@dataclass(slots=True)
class _Kept:
    program: Program
    last_use: int


class Engine:
    """What the subgraphs of one model share: settings, packed weights, arenas and recent plans."""

    def __init__(self, target: Target, threads: int, limits: Limits, source: Source) -> None:
        self.target, self.threads, self.limits = target, threads, limits
        self._declared = {info.name: info for info in (*source.inputs, *source.optional_inputs)}
        self._constants, self._workspaces = Constants(), Workspaces()
        self._kept: dict[tuple[str, ...], dict[Hashable, _Kept]] = {}

    def program(self, subgraph: Subgraph, arrays: Sequence[Array]) -> Program:
        """Takes no lock, so that a fork cannot strand one: at worst two threads make the same plan."""
        key: Hashable = tuple([(array.shape, array.dtype) for array in arrays])
        if subgraph.by_value:
            pairs = zip(subgraph.inputs, arrays, strict=True)
            key = (
                key,
                *[hashlib.sha256(a.tobytes()).digest() for name, a in pairs if name in subgraph.by_value],
            )
        recent = self._kept.setdefault(subgraph.outputs + subgraph.inputs, {})
        if kept := recent.get(key):
            kept.last_use = next(_clock)
        else:
            kept = recent[key] = _Kept(self._planned(subgraph, arrays), next(_clock))
            _forget_oldest(recent)
        return kept.program

    def _planned(self, subgraph: Subgraph, arrays: Sequence[Array]) -> Program:
        with applying(self.limits), refusing("the model cannot be compiled"), gc_paused():
            plan = plan_in_passes(trace(subgraph, arrays, self._declared), self.target, self.threads)
            needed = plan.workspace_bytes + sum([buffer.size for buffer in plan.constants])
            needed += sum([math.prod(shape) * dtype.itemsize for shape, dtype in plan.outputs])
            require_within("memory_bytes", needed, "a call needs {} bytes for weights, arena and outputs")
            if any(step.tasks > MOST_TASKS for step in plan.steps):
                raise ModelError(f"a step has more than {MOST_TASKS} tasks")
            return Program(plan, len(arrays), self._constants, self._workspaces)


def _forget_oldest(recent: dict[Hashable, _Kept]) -> None:
    """Older plans are charged for their tables, and for constants that no newer plan shares."""
    counted: set[int] = set()
    room = _KEPT_BYTES
    for age, (key, kept) in enumerate(sorted(recent.copy().items(), key=lambda item: -item[1].last_use)):
        own = {id(array): array.nbytes for array in kept.program.constants if id(array) not in counted}
        counted.update(own)
        room -= kept.program.plan.table.nbytes + sum(own.values()) if age else 0
        if age >= _KEPT_PLANS or room < 0:
            recent.pop(key, None)
