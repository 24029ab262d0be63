"""Runs a subgraph of native operators on inputs of any shape, planning once for each."""

import hashlib
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from lanewise.compiler.pipeline import plan_graph, plan_in_passes
from lanewise.errors import ModelError
from lanewise.graph.limits import Limits, applying, check_shape, check_window, require_within
from lanewise.graph.node import Array, Graph, Input, Node, constant, made_from, topological_order
from lanewise.graph.operators.spatial import ConvTranspose, Sliding
from lanewise.graph.sizes import Varying
from lanewise.graph.source import Source, Subgraph, TensorInfo
from lanewise.importers.operation import refusing
from lanewise.runtime.collector import collector_paused
from lanewise.runtime.memory import Constants
from lanewise.runtime.program import Program, Workspaces
from lanewise.runtime.walker import MOST_TASKS
from lanewise.targets import Target

_KEPT_PLANS, _KEPT_BYTES = 32, 32 << 20  # for each subgraph
_clock = itertools.count()


def trace(subgraph: Subgraph, arrays: Sequence[Array], declared: Mapping[str, TensorInfo]) -> Graph:
    """The graph for arrays like these. An extent is dynamic unless the model's interface fixes it."""

    def node(name: str, array: Array) -> Node:
        if name in subgraph.by_value:
            return constant(array.copy())
        shape = declared[name].shape if name in declared else None
        extents = [
            n if shape and isinstance(shape[i], int) else Varying(n) for i, n in enumerate(array.shape)
        ]
        return Input(name, tuple(extents), array.dtype)()

    inputs = tuple([node(name, array) for name, array in zip(subgraph.inputs, arrays, strict=True)])
    graph = Graph(inputs, tuple(subgraph.trace(inputs)))
    _check_limits(graph)
    return graph


def _check_limits(graph: Graph) -> None:
    """Importers have checked the tensors that the file names, but not those inside an operator."""
    phases = 0
    for node in topological_order(graph.outputs, skip_constants=True):
        try:
            check_shape(node.shape, node.dtype.itemsize)
            if isinstance(node.op, Sliding):
                check_window(node.op.window)
            if isinstance(node.op, ConvTranspose):
                phases += node.op.window.rows.stride * node.op.window.columns.stride
                require_within("nodes", phases, "the strides make as much work to plan as {} nodes")
        except ModelError:
            with made_from(*node.origin):
                raise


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
        with applying(self.limits), refusing("the model cannot be compiled"), collector_paused():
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
