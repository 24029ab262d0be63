"""All that the driver leaves to Python: memory, missing templates, fallbacks, and the text of errors."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from lanewise.errors import BadValueError, ModelError, UnsupportedError, ignoring
from lanewise.executable.assembler import Assembly, Stop
from lanewise.executable.frame import MOST_OUTGROWN, FrameField, Status
from lanewise.executable.instructions import STOP_WORDS
from lanewise.executable.model import Template
from lanewise.executable.table import NOTE_BYTES
from lanewise.forking import lock_of
from lanewise.graph.limits import MOST_AXES, Limits
from lanewise.graph.node import INT64, Array, DType
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Block, Call, Fallback, Loop, Program
from lanewise.program.source import FallbackFunction
from lanewise.runtime.frames import CallFrame
from lanewise.runtime.memory import Workspace, Workspaces, address_of, new_array
from lanewise.runtime.objects import ObjectHandles
from lanewise.runtime.pool import process_pool
from lanewise.runtime.templates import Templates
from lanewise.runtime.watching import ReadyPlan, Watcher


class Host(Protocol):
    """What only a model's source can give."""

    def template(self, call: Call, inputs: Sequence[KnownTensor]) -> Template: ...

    def function(self, fallback: Fallback) -> FallbackFunction: ...


class Shared(NamedTuple):
    """What all calls of a program share."""

    program: Program
    assembly: Assembly
    instructions: Array
    drive: Callable[..., int]
    walk: int
    pack_ids: Callable[..., bytes]
    only_subgraph: int | None  # if the program is one call, whose plan the shapes alone choose
    templates: Templates
    host: Host | None
    limits: Limits
    workspaces: Workspaces
    idle_frames: list[CallFrame]

    def frame(self) -> CallFrame:
        with ignoring(IndexError):
            return self.idle_frames.pop()
        frame = CallFrame(self.assembly, self.instructions, self.walk)
        for subgraph in self.assembly.sites:
            frame.install(subgraph, self.templates.of(subgraph))
        return frame


class StoppedCall:
    """Gives the driver what it stopped for and resumes it, until the call is done."""

    def __init__(
        self,
        shared: Shared,
        frame: CallFrame,
        workspace: Workspace,
        outputs: Sequence[Array],
        handles: ObjectHandles | None,
        watcher: Watcher | None,
    ) -> None:
        self._shared, self.frame, self._handles, self._watcher = (
            shared,
            frame,
            handles or ObjectHandles(),
            watcher,
        )
        self._types, self._registers = shared.program.types, shared.assembly.outputs
        self.workspace, self._outputs = workspace, list(outputs)
        self._in_use: list[object] = []  # memory that the frame may point into until the call ends
        self._lent: list[Array] = []  # and until the next stop
        self._compiled_at: tuple[int, int] | None = None  # the position and trip of the last new template

    def finish(self, status: int) -> list[Array]:
        frame, templates = self.frame, self._shared.templates
        while status > Status.WASTEFUL:
            if status == Status.NEEDS_MEMORY:
                self._give_memory()
            else:
                self._serve(status, self._shared.assembly.stops[self.frame.words[FrameField.POSITION]])
            threads = templates.threads
            status = process_pool().run(
                self._shared.drive, (frame.argument, None, None, None), templates.serve, threads
            )
        outputs = list(map(self._output, self._shared.program.body.results, self._registers, self._outputs))
        if frame.words[FrameField.OUTGROWN_BYTES] > MOST_OUTGROWN:  # gives those pages back
            self.workspace = self._shared.workspaces.new(self.workspace.size)
        return outputs

    def _output(self, name: str, register: int, offered: Array) -> Array:
        frame, dtype = self.frame, self._types[name]
        is_in_place = offered.nbytes and frame.address(register) == address_of(offered)
        if is_in_place and frame.shape(register) == offered.shape and dtype == offered.dtype:
            return offered
        if not isinstance(value := self._read(register, dtype), np.ndarray):
            raise UnsupportedError(f"outputs must be tensors, but {name!r} is a sequence or an optional")
        return value

    def _read(self, register: int, dtype: DType) -> Any:
        array = self.frame.array(register, dtype)
        return self._handles.value(array) if dtype.hasobject else array

    def _give_memory(self) -> None:
        frame, register = self.frame, self.frame.words[FrameField.NEEDED_FOR]
        if register in self._registers:
            position = self._registers.index(register)
            dtype = self._types[self._shared.program.body.results[position]]
            array = new_array(frame.shape(register), INT64 if dtype.hasobject else dtype)
            if array.nbytes:
                self._outputs[position] = array
                return frame.give_buffer(register, array)
        used = self.workspace.size - self.frame.words[FrameField.FREE_BYTES]
        if used:
            self._in_use.append(self.workspace)
        # Untouched pages cost nothing, so leave room to grow.
        size = max(used + self.frame.words[FrameField.NEEDED_BYTES], 2 * self.workspace.size)
        self.workspace = self._shared.workspaces.new(size)
        frame.words[FrameField.FREE], frame.words[FrameField.FREE_BYTES] = self.workspace.address, size

    def _serve(self, status: int, stop: Stop) -> None:
        part = stop.part
        if status == Status.NEEDS_TEMPLATE and isinstance(part, Call):
            self._give_template(part, stop)
        elif status == Status.WATCHED and isinstance(part, Call) and self._watcher:
            self._watcher.plan(ReadyPlan(self.frame, part, stop, self._types))
        elif isinstance(part, Fallback):
            self._run_fallback(part, stop)
        else:
            raise self._error(status, stop)

    def _give_template(self, call: Call, stop: Stop) -> None:
        frame, templates, host = self.frame, self._shared.templates, self._shared.host
        moment = self.frame.words[FrameField.POSITION], self.frame.words[FrameField.TRIPS]
        if host is None or moment == self._compiled_at:
            raise AssertionError(f"no template takes inputs of shapes {list(map(frame.shape, stop.inputs))}")
        inputs = []
        for name, register in zip(call.inputs, stop.inputs, strict=True):
            known = frame.known(register, self._types[name])
            value = frame.array(register, known.dtype) if call.takes_value(name, known) else None
            inputs.append(replace(known, value=value))
        tried = frame.sites[call.subgraph].by_last_use
        try:
            with lock_of(templates):  # so that the new template is not pushed out before it is installed
                if templates.extend(call.subgraph, tried, partial(host.template, call, inputs)):
                    self._compiled_at = moment
                frame.install(call.subgraph, templates.of(call.subgraph))
        except ModelError:
            if not stop.otherwise:
                raise
            frame.words[FrameField.POSITION] = stop.otherwise

    def _run_fallback(self, part: Fallback, stop: Stop) -> None:
        assert self._shared.host
        function = self._shared.host.function(part)
        arrays = list(map(self._read, stop.inputs, [self._types[name] for name in part.inputs]))
        self._handles.collect(lambda: self.frame.numbers_in(self._shared.assembly.objects))
        results = self._watcher.fallback(part, function, arrays) if self._watcher else function(arrays)
        self._lent = []
        for name, register, result in zip(part.outputs, stop.outputs, results, strict=True):
            dtype = self._types[name]
            array = self._handles.of(result) if dtype.hasobject else np.require(result, dtype, ["C", "A"])
            if array.ndim > MOST_AXES:
                raise ModelError(f"{part.label}: a tensor has rank {array.ndim}")
            self.frame.lend(register, array)
            self._lent.append(array)
        self.frame.words[FrameField.POSITION] += STOP_WORDS

    def _error(self, status: int, stop: Stop) -> Exception:
        part, limits = stop.part, self._shared.limits
        if isinstance(part, Block):
            return ModelError(part.error)
        if isinstance(part, Call):
            return self._bad_value(part)
        if status == Status.TOO_MANY_TRIPS:
            text = f"the loops of one call make more than {limits.nodes} trips, which is Limits.nodes"
        elif status == Status.ROWS_TOO_LARGE:
            text = f"its trips collect more than {limits.memory_bytes} bytes, which is Limits.memory_bytes"
        elif status == Status.ROWS_DIFFER:
            stack, rows = map(self.frame.shape, stop.inputs)
            text = f"a scan output changes shape: {rows} does not go with {stack}"
        else:
            what = "trip count" if isinstance(part, Loop) and stop.is_trip_count else "condition"
            text = f"the {what} must have one element, not shape {self.frame.shape(stop.inputs[0])}"
        return ModelError(f"{part.label}: {text}")

    def _bad_value(self, call: Call) -> BadValueError:
        """The error of the first check that failed, since later faults may only follow from it."""
        checks = self.frame.sites[call.subgraph].last_used.template.checks
        notes = struct.iter_unpack(
            "3q", ctypes.string_at(self.frame.words[FrameField.FREE], len(checks) * NOTE_BYTES)
        )
        return next(
            BadValueError(f"{node}: {text.format(value=value, limit=limit)}")
            for (node, text), (failed, value, limit) in zip(checks, notes, strict=True)
            if failed
        )
