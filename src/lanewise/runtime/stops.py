"""What the driver leaves to Python, wherever its program came from: memory, and the text of errors."""

import ctypes
import struct
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lanewise.errors import BadValueError, ModelError, UnsupportedError, ignoring
from lanewise.executable.frame import MOST_OUTGROWN, FrameField, Status, Stop
from lanewise.executable.table import NOTE_BYTES
from lanewise.graph.limits import Limits
from lanewise.graph.node import INT64, Array, DType
from lanewise.runtime.frames import CallFrame
from lanewise.runtime.loader import native_function
from lanewise.runtime.memory import Workspace, Workspaces, address_of, new_array
from lanewise.runtime.objects import ObjectHandles
from lanewise.runtime.pool import process_pool
from lanewise.runtime.watching import ReadyPlan, TemplateInfo, Watcher


def drive_function(address: int) -> Callable[..., int]:
    """With no argument types, as ctypes takes longer to convert arguments than a small plan takes to run."""
    return native_function(address, ctypes.c_int)


class ProgramResult(NamedTuple):
    name: str
    register: int
    dtype: DType


@dataclass(eq=False)
class Shared:
    """What all calls of a program share. A subclass knows where its frames and templates come from."""

    drive: Callable[..., int]
    outputs: Sequence[ProgramResult]
    stops: Mapping[int, Stop]  # by the instruction's position
    only_subgraph: int | None  # if the program is one call, whose plan the shapes alone choose
    limits: Limits
    workspaces: Workspaces
    threads: int = 1  # the most that any template needs
    serve: int = 0  # the address of the workers' loop, if that is more than one
    idle_frames: list[CallFrame] = field(default_factory=list)

    def frame(self) -> CallFrame:
        with ignoring(IndexError):
            return self.idle_frames.pop()
        return self.new_frame()

    def resume(self, frame: CallFrame, threads: int) -> int:
        return process_pool().run(self.drive, (frame.argument, None, None, None), self.serve, threads)

    @abstractmethod
    def new_frame(self) -> CallFrame: ...

    @abstractmethod
    def template(self, frame: CallFrame, subgraph: int) -> TemplateInfo:
        """That of the frame's latest plan, which is of this subgraph."""

    @abstractmethod
    def supply(self, call: "StoppedCall", stop: Stop) -> None:
        """Gives the driver a template or a fallback's results, or raises the reason why there is none."""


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
        self._shared, self.frame, self.watcher = shared, frame, watcher
        self.workspace, self._outputs, self.handles = workspace, list(outputs), handles or ObjectHandles()
        self._in_use: list[object] = []  # memory that the frame may point into until the call ends
        self.lent: list[Array] = []  # and until the next stop
        self.compiled_at: tuple[int, int] | None = None  # the position and trip of the last new template

    def finish(self, status: int) -> list[Array]:
        frame, shared = self.frame, self._shared
        while status > Status.WASTEFUL:
            if status == Status.NEEDS_MEMORY:
                self._give_memory()
            else:
                self._serve(status, shared.stops[frame.words[FrameField.POSITION]])
            status = shared.resume(frame, shared.threads)
        outputs = list(map(self._output, shared.outputs, self._outputs))
        if frame.words[FrameField.OUTGROWN_BYTES] > MOST_OUTGROWN:  # gives those pages back
            self.workspace = shared.workspaces.new(self.workspace.size)
        return outputs

    def _output(self, output: ProgramResult, offered: Array) -> Array:
        frame, (name, register, dtype) = self.frame, output
        is_in_place = offered.nbytes and frame.address(register) == address_of(offered)
        if is_in_place and frame.shape(register) == offered.shape and dtype == offered.dtype:
            return offered
        if not isinstance(value := self.read(register, dtype), np.ndarray):
            raise UnsupportedError(f"outputs must be tensors, but {name!r} is a sequence or an optional")
        return value

    def read(self, register: int, dtype: DType) -> Any:
        array = self.frame.array(register, dtype)
        return self.handles.value(array) if dtype.hasobject else array

    def _give_memory(self) -> None:
        frame, register = self.frame, self.frame.words[FrameField.NEEDED_FOR]
        for position, (_, own, dtype) in enumerate(self._shared.outputs):
            if own == register and all(shape := frame.shape(register)):
                array = self._outputs[position] = new_array(shape, INT64 if dtype.hasobject else dtype)
                return frame.give_buffer(register, array)
        used = self.workspace.size - self.frame.words[FrameField.FREE_BYTES]
        if used:
            self._in_use.append(self.workspace)
        # Untouched pages cost nothing, so leave room to grow.
        size = max(used + self.frame.words[FrameField.NEEDED_BYTES], 2 * self.workspace.size)
        self.workspace = self._shared.workspaces.new(size)
        frame.words[FrameField.FREE], frame.words[FrameField.FREE_BYTES] = self.workspace.address, size

    def _serve(self, status: int, stop: Stop) -> None:
        if status in (Status.NEEDS_TEMPLATE, Status.NEEDS_FALLBACK):
            self._shared.supply(self, stop)
        elif status == Status.WATCHED and self.watcher:
            template = self._shared.template(self.frame, stop.subgraph)
            self.watcher.plan(ReadyPlan(self.frame, stop, template, partial(self._shared.resume, self.frame)))
            self.frame.watch(-1, range(0))
        else:
            raise self._error(status, stop)

    def _error(self, status: int, stop: Stop) -> Exception:
        limits = self._shared.limits
        if status == Status.CANNOT_RUN:
            return ModelError(stop.label)
        if status == Status.BAD_VALUE:
            return self._bad_value(stop)
        if status == Status.TOO_MANY_TRIPS:
            text = f"the loops of one call make more than {limits.nodes} trips, which is Limits.nodes"
        elif status == Status.ROWS_TOO_LARGE:
            text = f"its trips collect more than {limits.memory_bytes} bytes, which is Limits.memory_bytes"
        elif status == Status.ROWS_DIFFER:
            stack, rows = map(self.frame.shape, stop.inputs)
            text = f"a scan output changes shape: {rows} does not go with {stack}"
        else:
            what = "trip count" if stop.is_trip_count else "condition"
            text = f"the {what} must have one element, not shape {self.frame.shape(stop.inputs[0])}"
        return ModelError(f"{stop.label}: {text}")

    def _bad_value(self, stop: Stop) -> BadValueError:
        """The error of the first check that failed, since later faults may only follow from it."""
        checks = self._shared.template(self.frame, stop.subgraph).checks
        notes = struct.iter_unpack(
            "3q", ctypes.string_at(self.frame.words[FrameField.FREE], len(checks) * NOTE_BYTES)
        )
        return next(
            BadValueError(f"{node}: {text.format(value=value, limit=limit)}")
            for (node, text), (failed, value, limit) in zip(checks, notes, strict=True)
            if failed
        )
