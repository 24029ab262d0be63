"""Runs a compiled model: checks the arrays, gives memory, and calls the driver."""

import ctypes
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise.errors import ModelError
from lanewise.executable.assembler import assemble
from lanewise.executable.frame import UNKNOWN_HEADER, FrameField, header_of
from lanewise.executable.model import CompiledModel
from lanewise.graph.limits import MOST_AXES, Limits
from lanewise.graph.node import UINT8, Array, DType
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Call
from lanewise.runtime.frames import CallFrame
from lanewise.runtime.loader import load_code
from lanewise.runtime.memory import Workspaces, address_of, new_array, take_idle
from lanewise.runtime.objects import Handles
from lanewise.runtime.pool import process_pool
from lanewise.runtime.stops import Host, Shared, StoppedCall
from lanewise.runtime.templates import Templates
from lanewise.runtime.watching import Watcher

# With no argument types, because ctypes takes longer to convert arguments than a small plan takes to run.
_DriveFunction = ctypes.CFUNCTYPE(ctypes.c_int)
_KEPT_REQUESTS = 1024

Declared = Sequence[tuple[int | str | None, ...] | None]  # the shape of each input


def is_laid_out_as(array: Array, shape: tuple[int, ...], dtype: DType) -> bool:
    """Native code gets only an address, and trusts the header for all the rest."""
    flags = array.flags
    return array.shape == shape and array.dtype == dtype and flags.c_contiguous and flags.aligned


class Expectation(NamedTuple):
    shapes: bytes  # the driver's argument
    outputs: Sequence[tuple[tuple[int, ...], DType]]  # the arrays to make before the call
    threads: int | None  # to wake; 0 for as many as any template needs, and None until a call has shown


class CallShapes:
    """Calls with inputs of the same shapes. Their outputs are expected to be as they were the last time."""

    def __init__(self, inputs: Sequence[KnownTensor], outputs: int) -> None:
        self._inputs = [word for known in inputs for word in header_of(known)]
        self.expect([None] * outputs, 0)

    def expect(self, outputs: Sequence[Array | None], threads: int | None) -> None:
        words, wanted = list(self._inputs), []
        for array in outputs:
            if array is None or array.dtype.hasobject:
                words += UNKNOWN_HEADER
                wanted.append(((0,), UINT8))
            else:
                words += 0, array.nbytes, array.ndim, *array.shape
                wanted.append((array.shape, array.dtype))
        self.expected = Expectation(struct.pack(f"{len(words)}n", *words), wanted, threads)


class Executor:
    """Any number of threads may run it at once, as each call takes a frame and a workspace of its own."""

    def __init__(
        self,
        model: CompiledModel,
        declared: Declared | None = None,
        host: Host | None = None,
        limits: Limits = Limits(),  # noqa: B008
        workspaces: Workspaces | None = None,
    ) -> None:
        """An extent is fixed where it is as `declared`. `host` makes the templates that are missing."""
        self.program, addresses = model.program, load_code(model.code)
        program, assembly = model.program, assemble(model.program, limits)
        self._workspaces = workspaces or Workspaces()
        self._templates = Templates(model.templates)
        self._shared = Shared(program, assembly, self._templates, host, limits, self._workspaces)
        self._instructions, self._walk = np.array(assembly.words, np.intp), addresses[model.walk]
        self._drive = _DriveFunction(addresses[model.drive])
        self._types = [program.types[name] for name in program.inputs]
        self._declared = declared or [None] * len(program.inputs)
        self._pack = struct.Struct(f"{2 + len(program.inputs) + len(assembly.outputs)}P").pack
        self._idle: list[CallFrame] = []
        self._requests: dict[tuple[tuple[int, ...], ...], CallShapes] = {}

    def request(self, shapes: tuple[tuple[int, ...], ...]) -> CallShapes:
        if (request := self._requests.get(shapes)) is None:
            if (rank := max(map(len, shapes), default=0)) > MOST_AXES:
                raise ModelError(f"a tensor has rank {rank}; Limits.rank is {self._shared.limits.rank}")
            if len(self._requests) >= _KEPT_REQUESTS:
                self._requests.clear()
            inputs = list(map(KnownTensor.declared, shapes, self._types, self._declared))
            request = self._requests[shapes] = CallShapes(inputs, len(self._shared.assembly.outputs))
        return request

    def run(self, arrays: Sequence[Array], watcher: Watcher | None = None) -> list[Array]:
        """The results, which the caller owns."""
        handles = Handles()
        for array, dtype in zip(arrays, self._types, strict=True):
            if not is_laid_out_as(array, array.shape, dtype):
                found = f"{array.dtype} {array.shape} with strides {array.strides}"
                raise AssertionError(f"the program takes aligned {dtype} in C order, not {found}")
        request = self.request(tuple([array.shape for array in arrays]))
        numbers = [handles.of(array) if array.dtype.hasobject else array for array in arrays]
        return self.run_checked(request, numbers, None, handles, watcher)

    def run_checked(
        self,
        request: CallShapes,
        arrays: Sequence[Array],
        outputs: list[Array] | None = None,
        handles: Handles | None = None,
        watcher: Watcher | None = None,
    ) -> list[Array]:
        """For a caller that has asked `is_laid_out_as` itself, and of any `outputs` as they are expected."""
        shapes, wanted, threads = request.expected
        if outputs is None:
            outputs = []
            for shape, dtype in wanted:
                outputs.append(new_array(shape, dtype))
        frame = take_idle(self._idle) or self._new_frame()
        workspace = self._workspaces.take()
        addresses = self._pack(workspace.address, workspace.size, *map(address_of, [*arrays, *outputs]))
        if watcher:
            frame.words[FrameField.WATCH] = 1
        is_first, threads = threads is None, threads or self._templates.threads
        if threads == 1:
            status = self._drive(frame.argument, shapes, addresses, None)
        else:
            arguments = frame.argument, shapes, addresses
            status = process_pool().run(self._drive, arguments, self._templates.serve, threads)
        if status or watcher or is_first:
            call = StoppedCall(self._shared, frame, workspace, outputs, handles or Handles(), watcher)
            outputs, workspace = call.finish(status, self._drive), call.workspace
            request.expect(outputs, self._threads_after(frame))
        # After an error both are dropped, as Ctrl-C may have struck while the frame was being changed.
        self._idle.append(frame)
        self._workspaces.give_back(workspace)
        return outputs

    def _new_frame(self) -> CallFrame:
        frame = CallFrame(self._shared.assembly, self._instructions, self._walk)
        for subgraph in self._shared.assembly.sites:
            frame.install(subgraph, self._templates.of(subgraph))
        return frame

    def _threads_after(self, frame: CallFrame) -> int:
        """If the shapes alone choose the plan, a small input need not wake any workers."""
        parts = self.program.body.parts
        if len(parts) == 1 and isinstance(call := parts[0], Call) and not call.by_value:
            return frame.sites[call.subgraph].by_last_use[0].template.threads
        return 0
