"""From a model's files to a program that is ready to run: from the cache, or else from the compiler."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise import cache, settings
from lanewise.api.compiling import LazyCompiler, SourceHost
from lanewise.api.feeds import checked_feeds
from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.api.state import SingleCall
from lanewise.api.stored import Compiled, StoredModel
from lanewise.errors import InputError
from lanewise.executable.model import CompiledModel
from lanewise.forking import lock_of
from lanewise.graph.limits import applying
from lanewise.graph.node import Array
from lanewise.program.interface import Interface
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Call, Program
from lanewise.runtime.calls import PreparedCall
from lanewise.runtime.executor import Executor
from lanewise.runtime.memory import Workspaces, new_array, trim_heap
from lanewise.runtime.watching import ReadyPlan, Watcher

_NONE: frozenset[str] = frozenset()  # of the optional inputs
_KEPT_EXECUTORS = 8  # for sets of optional inputs


class LoadedModel:
    """All that an open Model holds."""

    interface: Interface
    program: Program  # for a call that feeds no optional input

    def __init__(self, origin: Origin, options: LoadOptions) -> None:
        precision = settings.precision(options.precision)
        options = replace(options, precision=precision)  # so that a pickle's answers are the same anywhere
        self.origin, self.options = origin, options
        self.target, self.threads = settings.host_target(precision), settings.thread_count(options.threads)
        compiled_for = replace(options, threads=self.threads, state=None)
        stored = StoredModel(origin, (cache.SOURCE_STAMP, origin.digests[None], self.target, compiled_for))
        self._lazy = LazyCompiler(origin, options, self.target, self.threads, stored)
        self._workspaces = Workspaces()
        self._executors: dict[frozenset[str], Executor] = {}
        self._last_call: PreparedCall | None = None  # that had no optional input or conversion
        with applying(options.limits):
            if compiled := stored.read():
                self.interface, self.program = compiled.interface, compiled.model.program
                self._executors[_NONE] = self._executor(_NONE, compiled.model)
                if not compiled.is_complete:
                    origin.hold()  # a new template or a fallback will need the graph
            else:
                self._parse()
                trim_heap()
        self.initial_state = tuple(
            [np.require(x.initial, requirements=["C", "A"]) for x in self.interface.state]
        )
        self.single_call = SingleCall() if self.initial_state and options.state is None else None
        self.input_names = tuple([info.name for info in self.interface.inputs])
        self.output_names = [info.name for info in self.interface.outputs]
        self.numbered_outputs = list(enumerate(self.output_names))
        ends = self.interface.inputs + self.interface.outputs
        self._is_plain = not any(info.dtype == np.float16 or info.dtype.hasobject for info in ends)

    def run(self, feeds: Any, watcher: Watcher | None = None) -> dict[str, Array]:
        """Runs from the initial state. A call like the last skips the full checks, as they are slow."""
        results, last_call = None, self._last_call
        if last_call and type(feeds) is dict and len(feeds) == len(self.input_names) and not watcher:
            results = last_call.run([*map(feeds.get, self.input_names), *self.initial_state])
        results = results or self.check_and_run(feeds, self.initial_state, watcher)[0]
        outputs: dict[str, Array] = {}
        for position, name in self.numbered_outputs:  # twice as quick as dict(zip(...))
            outputs[name] = results[position]
        return outputs

    def call(self, arrays: tuple[Any, ...]) -> Any:
        """`run`, by position. It gives one array, or a tuple of several."""
        last_call = self._last_call if len(arrays) == len(self.input_names) else None
        if not (results := last_call and last_call.run(arrays + self.initial_state)):
            results = self.check_and_run(self.named(arrays), self.initial_state)[0]
        return results[0] if (count := len(self.output_names)) == 1 else tuple(results[:count])

    def named(self, arrays: Sequence[Any]) -> dict[str, Any]:
        if len(arrays) != len(names := self.input_names):
            raise InputError(f"the model takes {len(names)} arrays {names}, not {len(arrays)}")
        return dict(zip(names, arrays, strict=True))

    def planned_shapes(
        self, shapes: Mapping[str, tuple[int, ...]], state: Sequence[Array]
    ) -> dict[str, tuple[int, ...]]:
        """Plans the first part, if inputs of these shapes suffice for that, and gives its outputs' shapes."""
        first = self.program.body.parts[0] if self.program.body.parts else None
        if not isinstance(first, Call) or first.by_value:
            return {}
        feeds = {info.name: new_array(shapes[info.name], info.dtype) for info in self.interface.inputs}
        self._compile(_NONE, [*feeds.values(), *state], has_values=False)
        try:
            self.check_and_run(feeds, state, _FirstPlan())
        except _Planned as stop:
            found = dict(zip(first.outputs, stop.args[0], strict=True))
        results = zip(self.output_names, self.program.body.results, strict=False)
        return {name: found[result] for name, result in results if result in found}

    def check_and_run(
        self, feeds: Any, state: Sequence[Array], watcher: Watcher | None = None
    ) -> tuple[list[Array], PreparedCall | None]:
        """The outputs and then the next state; and the call, if it can be repeated with no conversion."""
        given, interface = checked_feeds(self.interface, feeds), self.interface
        arrays = [given[name] for name in interface.declared if name in given] + list(state)
        optional = frozenset(given.keys() - self.input_names) if len(given) > len(self.input_names) else _NONE
        executor = self._executors.get(optional) or self._compile(optional, arrays)
        if self._is_plain and not optional:
            call = self._last_call = executor.prepared(tuple([array.shape for array in arrays]))
            if results := call.run(arrays, None, None, watcher):
                return results, call
        results = executor.run(arrays, watcher)
        converted = [
            y.astype(info.dtype, copy=False) for y, info in zip(results, interface.outputs, strict=False)
        ]
        return converted + results[len(converted) :], None

    def _parse(self) -> None:
        """A model whose shapes are fixed is compiled now, which gives the shapes of its outputs too."""
        self.interface, self.program = self._lazy.source().interface, self._lazy.definition(_NONE).program
        declared = self.interface.shapes_of(self.program.inputs)
        shapes = [tuple([extent for extent in shape or () if isinstance(extent, int)]) for shape in declared]
        is_shared = self.options.exposes_variables and any(x.is_resource for x in self.interface.state)
        if shapes != declared or is_shared:  # another signature may give a variable any shape
            return
        types = [self.program.types[name] for name in self.program.inputs]
        inputs = list(map(KnownTensor.declared, shapes, types, shapes))
        compilation = self._lazy.compile_model(_NONE, inputs)
        results = [known.shape if known else None for known in compilation.results]
        count = len(self.interface.outputs)
        is_steady = results[count:] == shapes[len(self.interface.inputs) :]  # the state keeps its shapes
        if is_steady:
            pairs = zip(self.interface.outputs, results, strict=False)
            outputs = [info if shape is None else replace(info, shape=shape) for info, shape in pairs]
            self.interface = replace(self.interface, outputs=tuple(outputs))
        is_straight = all(isinstance(part, Call) for part in self.program.body.parts)
        is_complete = is_steady and is_straight and not compilation.undecided
        self._lazy.stored.write(Compiled(self.interface, compilation.model, is_complete))
        self._executors[_NONE] = self._executor(_NONE, compilation.model)
        if is_complete:
            del compilation
            self._lazy.forget()

    def _compile(
        self, optional: frozenset[str], arrays: Sequence[Array], has_values: bool = True
    ) -> Executor:
        with lock_of(self):
            if executor := self._executors.get(optional):  # another thread has made it meanwhile
                return executor
            declared = self.interface.shapes_of(self._lazy.definition(optional).program.inputs)
            inputs = [
                replace(
                    KnownTensor.declared(array.shape, array.dtype, shape), value=array if has_values else None
                )
                for array, shape in zip(arrays, declared, strict=True)
            ]
            model = self._lazy.compile_model(optional, inputs).model
            if not optional:
                self._lazy.stored.write(Compiled(self.interface, model, is_complete=False))
            for old in [fed for fed in self._executors if fed][:-_KEPT_EXECUTORS]:
                del self._executors[old]
            executor = self._executors[optional] = self._executor(optional, model)
            return executor

    def _executor(self, optional: frozenset[str], model: CompiledModel) -> Executor:
        host = SourceHost(self._lazy, optional)
        declared = self.interface.shapes_of(model.program.inputs)
        return Executor(model, declared, host, self.options.limits, self._workspaces)


class _Planned(Exception):
    """Ends a call before anything has run. It has the shapes of the plan's outputs."""


class _FirstPlan(Watcher):
    def plan(self, plan: ReadyPlan) -> None:
        raise _Planned(plan.output_shapes)
