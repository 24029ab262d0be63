"""Compiles a model's subgraphs for the shapes that they are called with, and keeps the recent programs."""

import hashlib
from collections.abc import Hashable, Sequence

from lanewise.compiler.constants import PackedConstants
from lanewise.compiler.gc_pause import gc_paused
from lanewise.compiler.pipeline import plan_in_passes
from lanewise.compiler.programs import check_plan, compile_plan
from lanewise.compiler.tracing import trace
from lanewise.errors import refusing
from lanewise.forking import lock_of
from lanewise.graph.limits import Limits, applying
from lanewise.graph.node import Array
from lanewise.graph.source import Interface, Subgraph
from lanewise.recent import Recent
from lanewise.runtime.memory import Workspaces
from lanewise.runtime.program import Program
from lanewise.targets import Target

_KEPT_PLANS, _KEPT_BYTES = 32, 32 << 20  # for each subgraph


class PlanCache:
    """The programs of one model, which share its packed weights and its workspaces."""

    def __init__(self, interface: Interface, target: Target, threads: int, limits: Limits) -> None:
        self._declared = interface.declared
        self._target, self._threads, self._limits = target, threads, limits
        self._constants, self._workspaces = PackedConstants(), Workspaces()
        self._recent: dict[tuple[str, ...], Recent[Program]] = {}

    def program(self, subgraph: Subgraph, arrays: Sequence[Array]) -> Program:
        names, key = subgraph.outputs + subgraph.inputs, _key(subgraph, arrays)
        recent = self._recent.get(names) or self._recent.setdefault(names, Recent(_KEPT_PLANS, _fitting))
        if program := recent.get(key):
            return program
        with lock_of(self):
            if not (program := recent.get(key)):  # another thread may have made it meanwhile
                program = self._compile(subgraph, arrays)
                recent.put(key, program)
        return program

    def _compile(self, subgraph: Subgraph, arrays: Sequence[Array]) -> Program:
        with applying(self._limits), refusing("the model cannot be compiled"), gc_paused():
            plan = plan_in_passes(trace(subgraph, arrays, self._declared), self._target, self._threads)
            check_plan(plan)
            return Program(compile_plan(plan, len(arrays), self._constants), self._workspaces)


def _key(subgraph: Subgraph, arrays: Sequence[Array]) -> Hashable:
    key: list[Hashable] = [(array.shape, array.dtype) for array in arrays]
    if subgraph.by_value:
        for name, array in zip(subgraph.inputs, arrays, strict=True):
            if name in subgraph.by_value:
                key.append(hashlib.sha256(array.tobytes()).digest())
    return tuple(key)


def _fitting(programs: Sequence[Program]) -> int:
    """Older programs are charged for their tables, and for constants that no newer one shares.

    There is always room for two more packings of the weights, so that a large model keeps a few shapes too.
    """
    newest, *older = [program.plan for program in programs]
    counted = set(map(id, newest.constants))
    room = max(_KEPT_BYTES, 2 * sum([array.nbytes for array in newest.constants]))
    for count, plan in enumerate(older, 1):
        own = {id(array): array.nbytes for array in plan.constants if id(array) not in counted}
        counted.update(own)
        room -= plan.table.nbytes + sum(own.values())
        if room < 0:
            return count
    return len(programs)
