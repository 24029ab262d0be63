"""Runs a stretch of native operators on inputs of any shape, planning once for each."""

from collections.abc import Hashable, Mapping, Sequence

from lanewise.codegen.targets import Target
from lanewise.graph.node import Array, Graph, Input, Node, constant
from lanewise.graph.sizes import Varying
from lanewise.graph.source import Stretch, TensorInfo
from lanewise.lowering.planner import plan_graph, plan_in_passes
from lanewise.runtime.memory import Constants
from lanewise.runtime.program import Program, Workspaces

_KEPT_PLANS = 32


def trace(stretch: Stretch, arrays: Sequence[Array], declared: Mapping[str, TensorInfo]) -> Graph:
    """The graph for arrays like these. An extent is dynamic unless the model's interface fixes it."""

    def node(name: str, array: Array) -> Node:
        if name in stretch.by_value:
            return constant(array.copy())
        shape = declared[name].shape if name in declared else None
        extents = [
            n if shape and isinstance(shape[i], int) else Varying(n) for i, n in enumerate(array.shape)
        ]
        return Input(name, tuple(extents), array.dtype)()

    inputs = tuple([node(name, array) for name, array in zip(stretch.inputs, arrays, strict=True)])
    return Graph(inputs, tuple(stretch.trace(inputs)))


def run_graph(graph: Graph, arrays: Sequence[Array], target: Target, threads: int) -> list[Array]:
    """Plans and runs a graph once. The arrays must be in C order and match its inputs."""
    program = Program(plan_graph(graph, target, threads), len(arrays), Constants(), Workspaces())
    outputs = program.new_outputs()
    program.run([*arrays, *outputs])
    return outputs


class Engine:
    """What the stretches of one model share: settings, packed weights, arenas and recent plans."""

    def __init__(self, target: Target, threads: int, declared: Sequence[TensorInfo]) -> None:
        self.target, self.threads = target, threads
        self._declared = {info.name: info for info in declared}
        self._constants, self._workspaces = Constants(), Workspaces()
        self._programs: dict[tuple[str, ...], dict[Hashable, Program]] = {}

    def program(self, stretch: Stretch, arrays: Sequence[Array]) -> Program:
        """Takes no lock, so that a fork cannot strand one: at worst two threads make the same plan."""
        key: list[Hashable] = [(array.shape, array.dtype) for array in arrays]
        if stretch.by_value:
            key += [
                a.tobytes()
                for name, a in zip(stretch.inputs, arrays, strict=True)
                if name in stretch.by_value
            ]
        recent = self._programs.setdefault(stretch.outputs + stretch.inputs, {})
        entry = tuple(key)
        program = recent.get(entry)
        if program is None:
            plan = plan_in_passes(trace(stretch, arrays, self._declared), self.target, self.threads)
            program = recent[entry] = Program(plan, len(arrays), self._constants, self._workspaces)
            for oldest in list(recent)[:-_KEPT_PLANS]:
                recent.pop(oldest, None)
        return program
