"""A model run by the NumPy meaning of its operators.

The driver runs the program as ever, but on plans without steps. NumPy fills in the outputs of each.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lanewise import settings
from lanewise.api.feeds import checked_feeds
from lanewise.compiler.host import DefinitionHost
from lanewise.compiler.templates import Compiler
from lanewise.compiler.tracing import traced
from lanewise.graph.limits import in_force
from lanewise.graph.node import Array, Graph
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Call, parts_of_kind
from lanewise.program.source import Source
from lanewise.runtime.memory import Workspaces
from lanewise.runtime.watching import ReadyPlan, Watcher
from lanewise.scheduling.plan import Plan, assemble
from lanewise.targets import Target


class TracedCall(NamedTuple):
    graph: Graph
    arrays: Sequence[Array]


class _AllTraced(Exception):
    pass


def _without_steps(graph: Graph, target: Target, threads: int) -> Plan:
    inputs, outputs = ([(x.shape, x.dtype) for x in ends] for ends in (graph.inputs, graph.outputs))
    return assemble([], inputs, outputs, target)


class Evaluation(Watcher):
    """Of one call, from the initial state."""

    def __init__(self, source: Source, feeds: Mapping[str, Array]) -> None:
        self._interface = interface = source.interface
        given = checked_feeds(interface, feeds) | {x.input: x.initial.copy() for x in interface.state}
        self._definition = source.define(frozenset(given.keys() - {x.name for x in interface.inputs}))
        self._arrays = [given[name] for name in self._definition.program.inputs]
        self._parts = {call.subgraph: call for call in parts_of_kind(Call, self._definition.program.body)}
        self._calls: dict[int, TracedCall] = {}
        self._stops_at_the_last = False

    def outputs(self) -> list[Array]:
        results = self._run()
        return [np.asarray(y, info.dtype) for y, info in zip(results, self._interface.outputs, strict=False)]

    def calls(self) -> list[TracedCall]:
        """Each subgraph that runs, as on its first trip. The last part is not evaluated."""
        self._stops_at_the_last = True
        with contextlib.suppress(_AllTraced):
            self._run()
        return list(self._calls.values())

    def plan(self, plan: ReadyPlan) -> None:
        program, frame, call = self._definition.program, plan.frame, self._parts[plan.subgraph]
        types = [program.types[name] for name in call.inputs]
        arrays = list(map(frame.array, plan.stop.inputs, types))
        inputs = [
            replace(x, value=array)
            for x, array in zip(map(frame.known, plan.stop.inputs, types), arrays, strict=True)
        ]
        graph = traced(call, self._definition.subgraphs[call.subgraph], inputs)
        self._calls.setdefault(call.subgraph, TracedCall(graph, arrays))
        if self._stops_at_the_last and call is program.body.parts[-1]:
            raise _AllTraced
        for name, register, array in zip(
            call.outputs, plan.stop.outputs, graph.evaluate(*arrays), strict=True
        ):
            frame.overwrite(register, np.require(array, program.types[name], ["C", "A"]))

    def _run(self) -> list[Array]:
        declared = self._interface.shapes_of(self._definition.program.inputs)
        inputs = [
            replace(KnownTensor.declared(array.shape, array.dtype, shape), value=array)
            for array, shape in zip(self._arrays, declared, strict=True)
        ]
        compiler = Compiler(settings.host_target(), 1, plan=_without_steps)
        host = DefinitionHost(self._definition, compiler, in_force())
        return host.executor(inputs, declared, Workspaces()).run(self._arrays, watcher=self)
