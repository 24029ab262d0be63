"""A call of the driver. A small model takes a microsecond, so the usual call does little else."""

import struct
from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from lanewise.errors import ignoring
from lanewise.executable.frame import UNKNOWN_HEADER, FrameField, header_of
from lanewise.graph.node import INT64, UINT8, Array, DType
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Call
from lanewise.runtime.frames import CallFrame
from lanewise.runtime.memory import new_array
from lanewise.runtime.objects import ObjectHandles
from lanewise.runtime.pool import process_pool
from lanewise.runtime.stops import Shared, StoppedCall
from lanewise.runtime.watching import Watcher


class Expectation:
    """The shapes of a call's inputs, and those that its outputs will probably have. It never changes."""

    __slots__ = ("_drive", "_frames", "_shapes", "_shared", "_threads", "_workspaces", "inputs", "outputs")

    def __init__(
        self,
        shared: Shared,
        inputs: Sequence[KnownTensor],
        outputs: Sequence[Array | None],
        threads: int | None,
    ) -> None:
        """`threads` are those to wake: 0 for the most that a template needs, and None before any call."""
        self._shared, self._drive, self._threads = shared, shared.drive, threads
        self._frames, self._workspaces = shared.idle_frames, shared.workspaces.idle
        self.inputs = inputs
        self.outputs: list[tuple[tuple[int, ...], DType]] = []  # of the arrays to offer
        words = [word for known in inputs for word in header_of(known)]
        for array in outputs:
            if array is None or array.dtype.hasobject:
                words += UNKNOWN_HEADER
                self.outputs.append(((0,), UINT8))
            else:
                words += 0, array.nbytes, array.ndim, *array.shape
                self.outputs.append((array.shape, array.dtype))
        self._shapes = struct.pack(f"{len(words)}n", *words)

    def drive(
        self,
        ids: bytes,
        offered: Sequence[Array],
        handles: ObjectHandles | None = None,
        watcher: Watcher | None = None,
    ) -> "tuple[list[Array], Expectation] | None":
        """None if the outputs are the `offered` arrays. Otherwise the outputs, and what to expect next time.

        `ids` are those of the inputs and the offered arrays, which the caller has checked and keeps alive.
        """
        try:
            frame, workspace = self._frames.pop(), self._workspaces.pop()
        except IndexError:
            with ignoring(IndexError):
                raise
            frame, workspace = self._shared.frame(), self._shared.workspaces.take()
        if watcher:
            frame.words[FrameField.WATCH] = 1
        threads, outcome = self._threads, None
        if threads == 1:
            status = self._drive(frame.argument, workspace.argument, self._shapes, ids, None)
        else:
            templates, arguments = (
                self._shared.templates,
                (frame.argument, workspace.argument, self._shapes, ids),
            )
            waking = threads or templates.threads
            status = process_pool().run(self._drive, arguments, templates.serve, waking)
        if status or watcher or threads is None:
            call = StoppedCall(self._shared, frame, workspace, offered, handles or ObjectHandles(), watcher)
            outputs, workspace = call.finish(status), call.workspace
            outcome = outputs, Expectation(self._shared, self.inputs, outputs, self._threads_after(frame))
        # After an error both are dropped, as Ctrl-C may have struck while the frame was being changed.
        self._frames.append(frame)
        self._workspaces.append(workspace)
        return outcome

    def _threads_after(self, frame: CallFrame) -> int:
        """If the shapes alone choose the plan, a small input need not wake any workers."""
        parts = self._shared.program.body.parts
        if len(parts) == 1 and isinstance(call := parts[0], Call) and not call.by_value:
            return frame.sites[call.subgraph].by_last_use[0].template.threads
        return 0


def packed_ids(arrays: Sequence[Array]) -> bytes:
    return struct.pack(f"{len(arrays)}P", *map(id, arrays))


class PreparedCall:
    """For inputs of the same shapes, in the caller's own arrays. The outputs are new ones."""

    def __init__(self, shared: Shared, inputs: Sequence[KnownTensor]) -> None:
        self._shared, outputs = shared, len(shared.assembly.outputs)
        self._inputs = [(i, x.shape, INT64 if x.dtype.hasobject else x.dtype) for i, x in enumerate(inputs)]
        self._pack = struct.Struct(f"{len(inputs) + outputs}P").pack
        self.expected = Expectation(shared, inputs, [None] * outputs, None)

    def expecting(self, outputs: Sequence[Array]) -> Expectation:
        """Another thread may change `expected` at any time, but what this returns is for these outputs."""
        expected = self.expected
        if expected.outputs != [(array.shape, array.dtype) for array in outputs]:
            expected = self.expected = Expectation(self._shared, expected.inputs, outputs, None)
        return expected

    def run(
        self,
        arrays: Sequence[Any],
        outputs: list[Array] | None = None,
        handles: ObjectHandles | None = None,
        watcher: Watcher | None = None,
    ) -> list[Array] | None:
        """None unless the arrays are as prepared, aligned and in C order. Native code trusts all that.

        A caller that gives the `outputs` must have told `expecting` of their shapes, which must not vary.
        """
        expected, ids = self.expected, []
        for position, shape, dtype in self._inputs:
            array = arrays[position]
            if type(array) is not ndarray or array.shape != shape or array.dtype != dtype:
                return None
            flags = array.flags
            if not (flags.c_contiguous and flags.aligned):
                return None
            ids.append(id(array))
        if outputs is None:
            outputs = []
            for shape, dtype in expected.outputs:
                outputs.append(array := new_array(shape, dtype))
                ids.append(id(array))
        else:
            ids += map(id, outputs)
        if outcome := expected.drive(self._pack(*ids), outputs, handles, watcher):
            outputs, self.expected = outcome
        return outputs
