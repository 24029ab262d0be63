"""A model run by the NumPy meaning of its operators. The driver runs its program, with each call as a fallback."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from lanewise import settings
from lanewise.api.feeds import checked_feeds
from lanewise.compiler.model import compile_model
from lanewise.compiler.templates import Compiler, known_output
from lanewise.compiler.tracing import traced
from lanewise.graph.node import Array, Graph
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Block, Call, Fallback, If, Loop, Part
from lanewise.program.source import FallbackFunction, Source
from lanewise.runtime.executor import Executor


class TracedCall(NamedTuple):
    graph: Graph
    arrays: Sequence[Array]


class _AllTraced(Exception):
    pass


class Evaluation:
    """Of one call, from the initial state."""

    def __init__(self, source: Source, feeds: Mapping[str, Array]) -> None:
        self._interface = interface = source.interface
        given = checked_feeds(interface, feeds) | {x.input: x.initial.copy() for x in interface.state}
        required = {info.name for info in interface.inputs}
        self._definition = source.define(frozenset(given.keys() - required))
        self._arrays = [given[name] for name in self._definition.program.inputs]
        self._declared = {name: info.shape for name, info in interface.declared.items()}
        self._declared |= {variable.input: variable.initial.shape for variable in interface.state}
        self._functions = list(self._definition.functions)
        self._calls: dict[int, TracedCall] = {}
        self._last: Part | None = None

    def outputs(self) -> list[Array]:
        results = self._run()
        return [np.asarray(y, info.dtype) for y, info in zip(results, self._interface.outputs, strict=False)]

    def calls(self) -> list[TracedCall]:
        """Each subgraph that runs, as on its first trip. The last part is not evaluated."""
        self._last = next(reversed(self._definition.program.body.parts), None)
        with contextlib.suppress(_AllTraced):
            self._run()
        return list(self._calls.values())

    def template(self, call: Call, inputs: Sequence[KnownTensor]) -> NoReturn:
        raise AssertionError("the program has no calls")

    def function(self, fallback: Fallback) -> FallbackFunction:
        return self._functions[fallback.function]

    def _run(self) -> list[Array]:
        program = self._definition.program
        definition = replace(self._definition, program=replace(program, body=self._in_numpy(program.body)))
        inputs = [KnownTensor.declared(array.shape, array.dtype, None) for array in self._arrays]
        model = compile_model(definition, inputs, Compiler(settings.host_target(), 1)).model
        return Executor(model, host=self).run(self._arrays)

    def _in_numpy(self, block: Block) -> Block:
        parts: list[Part] = []
        for part in block.parts:
            if isinstance(part, Call):
                self._functions.append(partial(self._evaluate, part))
                part = Fallback(len(self._functions) - 1, part.inputs, part.outputs, "subgraph", "a subgraph")
            elif isinstance(part, If):
                part = replace(part, sides=(self._in_numpy(part.sides[0]), self._in_numpy(part.sides[1])))
            elif isinstance(part, Loop):
                part = replace(part, body=self._in_numpy(part.body))
            parts.append(part)
        return replace(block, parts=tuple(parts))

    def _evaluate(self, call: Call, arrays: Sequence[Array]) -> Sequence[Array]:
        inputs = [
            replace(KnownTensor.declared(array.shape, array.dtype, self._declared.get(name)), value=array)
            for name, array in zip(call.inputs, arrays, strict=True)
        ]
        graph = traced(call, self._definition.subgraphs[call.subgraph], inputs)
        self._calls.setdefault(call.subgraph, TracedCall(graph, arrays))
        if call is self._last:
            raise _AllTraced
        for name, known in zip(call.outputs, map(known_output, graph.outputs), strict=True):
            self._declared[name] = tuple(
                [n if fixed else None for n, fixed in zip(known.shape, known.fixed, strict=True)]
            )
        return graph.evaluate(*arrays)
