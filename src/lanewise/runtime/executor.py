"""A compiled model with its code loaded, whose host makes missing templates and runs fallbacks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from lanewise.errors import ModelError
from lanewise.executable.assembler import assemble
from lanewise.executable.frame import FrameField, Stop
from lanewise.executable.instructions import OTHERWISE, STOP_WORDS
from lanewise.executable.model import CompiledModel, Template
from lanewise.forking import lock_of
from lanewise.graph.limits import MOST_AXES, Limits
from lanewise.program.interface import DeclaredShape
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Call, Fallback, only_subgraph
from lanewise.program.source import FallbackFunction
from lanewise.runtime.calls import Calls
from lanewise.runtime.frames import CallFrame
from lanewise.runtime.linked_code import load_code
from lanewise.runtime.memory import Workspaces, address_of
from lanewise.runtime.randomness import RandomGenerator
from lanewise.runtime.stops import ProgramResult, Shared, StoppedCall, drive_function
from lanewise.runtime.templates import HostedFrame, Templates

Declared = Sequence[DeclaredShape]  # of each input


class Host(Protocol):
    """What only a model's source can give."""

    def template(self, call: Call, inputs: Sequence[KnownTensor]) -> Template: ...

    def function(self, fallback: Fallback) -> FallbackFunction: ...


class Executor(Calls):
    def __init__(
        self,
        model: CompiledModel,
        declared: Declared | None = None,
        host: Host | None = None,
        limits: Limits = Limits(),  # noqa: B008
        workspaces: Workspaces | None = None,
        generator: RandomGenerator | None = None,
    ) -> None:
        types = [model.program.types[name] for name in model.program.inputs]
        shared = _Hosted(model, host, limits, workspaces or Workspaces(), generator or RandomGenerator())
        super().__init__(shared, types, declared or [None] * len(types))


class _Hosted(Shared):
    def __init__(
        self,
        model: CompiledModel,
        host: Host | None,
        limits: Limits,
        workspaces: Workspaces,
        generator: RandomGenerator,
    ) -> None:
        self._generator = generator
        program, addresses = model.program, load_code(model.code)
        self._assembly = assembly = assemble(program, limits)
        self._instructions, self._walk = np.array(assembly.words, np.intp), addresses[model.walk]
        self._types, self._templates, self._host = program.types, Templates(model.templates), host
        named = zip(program.body.results, assembly.outputs, strict=True)
        super().__init__(
            drive=drive_function(addresses[model.drive]),
            outputs=[ProgramResult(name, register, program.types[name]) for name, register in named],
            stops=assembly.stops,
            only_subgraph=only_subgraph(program.body),
            limits=limits,
            workspaces=workspaces,
            threads=self._templates.threads,
            serve=self._templates.serve,
        )

    def new_frame(self) -> CallFrame:
        frame = HostedFrame(
            self._assembly, self._instructions, self._walk, address_of(self._generator.numbers)
        )
        for subgraph in self._assembly.sites:
            frame.install(subgraph, self._templates.of(subgraph))
        return frame

    def template(self, frame: CallFrame, subgraph: int) -> Template:
        assert isinstance(frame, HostedFrame)
        return frame.sites[subgraph].last_used.template

    def supply(self, call: StoppedCall, stop: Stop) -> None:
        part = self._assembly.parts[call.frame.words[FrameField.POSITION]]
        if isinstance(part, Call):
            self._give_template(call, part, stop)
        else:
            self._run_fallback(call, part, stop)

    def _give_template(self, call: StoppedCall, part: Call, stop: Stop) -> None:
        frame, templates, host = call.frame, self._templates, self._host
        assert isinstance(frame, HostedFrame)
        position, _ = moment = frame.words[FrameField.POSITION], frame.words[FrameField.TRIPS]
        if host is None or moment == call.compiled_at:
            raise AssertionError(f"no template takes inputs of shapes {list(map(frame.shape, stop.inputs))}")
        inputs = []
        for name, register in zip(part.inputs, stop.inputs, strict=True):
            known = frame.known(register, self._types[name])
            value = frame.array(register, known.dtype) if part.takes_value(name, known) else None
            inputs.append(replace(known, value=value))
        tried = frame.sites[part.subgraph].by_last_use
        try:
            with lock_of(templates):  # so that the new template is not pushed out before it is installed
                if templates.extend(part.subgraph, tried, partial(host.template, part, inputs)):
                    call.compiled_at = moment
                self.serve = templates.serve  # first, as other threads read the two without the lock
                self.threads = templates.threads
                frame.install(part.subgraph, templates.of(part.subgraph))
        except ModelError:
            if not (otherwise := self._assembly.words[position + OTHERWISE]):
                raise
            frame.words[FrameField.POSITION] = otherwise

    def _run_fallback(self, call: StoppedCall, part: Fallback, stop: Stop) -> None:
        assert self._host
        function, frame, handles = self._host.function(part), call.frame, call.handles
        arrays = list(map(call.read, stop.inputs, [self._types[name] for name in part.inputs]))
        handles.collect(lambda: frame.numbers_in(self._assembly.objects))
        results = call.watcher.fallback(part, function, arrays) if call.watcher else function(arrays)
        call.lent = []
        for name, register, result in zip(part.outputs, stop.outputs, results, strict=True):
            dtype = self._types[name]
            array = handles.of(result) if dtype.hasobject else np.require(result, dtype, ["C", "A"])
            if array.ndim > MOST_AXES:
                raise ModelError(f"{part.label}: a tensor has rank {array.ndim}")
            frame.lend(register, array)
            call.lent.append(array)
        frame.words[FrameField.POSITION] += STOP_WORDS
