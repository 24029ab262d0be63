"""A call of the driver. A small model takes a microsecond, so the usual call does little else."""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy import ndarray

from lanewise.errors import ModelError, ignoring
from lanewise.executable.frame import UNKNOWN_HEADER, FrameField, header_of
from lanewise.graph.limits import MOST_AXES
from lanewise.graph.node import INT64, UINT8, Array, DType
from lanewise.program.interface import DeclaredShape
from lanewise.runtime.memory import new_array
from lanewise.runtime.objects import ObjectHandles
from lanewise.runtime.pool import process_pool
from lanewise.runtime.stops import Shared, StoppedCall
from lanewise.runtime.watching import Watcher

_KEPT_CALLS = 1024

ArrayType = tuple[tuple[int, ...], DType]  # a shape and a type


class Expectation:
    """The shapes of a call's inputs, and those that its outputs will probably have. It never changes."""

    def __init__(
        self,
        shared: Shared,
        inputs: Sequence[ArrayType],
        headers: list[int],
        outputs: Sequence[ArrayType | None],
        threads: int | None,
    ) -> None:
        """`threads` are the most to use: 0 for the most that a template needs, and None before any call."""
        self._shared, self._drive, self._threads = shared, shared.drive, threads
        self._frames, self._workspaces = shared.idle_frames, shared.workspaces.idle
        self.inputs, self.headers = inputs, headers
        self.outputs: list[ArrayType] = []  # of the arrays to offer
        words = headers.copy()
        for output in outputs:
            if output is None or output[1].hasobject:
                words += UNKNOWN_HEADER
                self.outputs.append(((0,), UINT8))
            else:
                words += header_of(*output)
                self.outputs.append(output)
        self._shapes = struct.pack(f"{len(words)}n", *words)

    def drive(
        self,
        ids: bytes,
        offered: Sequence[Array],
        handles: ObjectHandles | None = None,
        watcher: Watcher | None = None,
    ) -> "Outcome | None":
        """None if the outputs are the `offered` arrays. Otherwise the outputs, and what to expect next.

        `ids` are those of the inputs and the offered arrays, which the caller has checked and keeps alive.
        """
        try:
            frame, workspace = self._frames.pop(), self._workspaces.pop()
        except IndexError:  # none is idle; `ignoring` passes the error on if a signal handler raised it
            with ignoring(IndexError):
                raise
            frame, workspace = self._shared.frame(), self._shared.workspaces.take()
        if watcher:
            frame.watch(1, range(0))
        threads = self._threads
        if threads == 1:
            status = self._drive(frame.argument, workspace.argument, self._shapes, ids, None)
        else:
            shared, arguments = self._shared, (frame.argument, workspace.argument, self._shapes, ids)
            waking = threads or shared.threads  # first, since `serve` is set before it grows
            status = process_pool().run(self._drive, arguments, shared.serve, waking)
        if status or watcher or threads is None:
            return self._finish(
                status, StoppedCall(self._shared, frame, workspace, offered, handles, watcher)
            )
        self._frames.append(frame)
        self._workspaces.append(workspace)
        return None

    def _finish(self, status: int, call: StoppedCall) -> "Outcome":
        try:
            outputs = call.finish(status)
            # If the shapes alone choose the plan, a small input need not go through the pool.
            subgraph = self._shared.only_subgraph
            threads = 0 if subgraph is None else self._shared.template(call.frame, subgraph).threads
        finally:
            call.frame.words[FrameField.WATCH] = 0
            self._frames.append(call.frame)
            self._workspaces.append(call.workspace)
        types = [(array.shape, array.dtype) for array in outputs]
        return outputs, partial(Expectation, self._shared, self.inputs, self.headers, types, threads)


# Most new shapes never come again, so the next expectation is made only when it is needed.
Outcome = tuple[list[Array], Callable[[], Expectation]]


def packed_ids(arrays: Sequence[Array]) -> bytes:
    """The addresses of the array objects, from which the driver reads those of their elements."""
    return struct.pack(f"{len(arrays)}P", *map(id, arrays))


class PreparedCall:
    """Runs the program on inputs of given shapes. It reads the caller's arrays, and returns new ones."""

    def __init__(
        self,
        shared: Shared,
        inputs: Sequence[ArrayType],
        declared: Sequence[DeclaredShape],
        pack_ids: Callable[..., bytes],
    ) -> None:
        self._shared, outputs = shared, len(shared.outputs)
        self._inputs: list[tuple[int, tuple[int, ...], DType]] = []
        headers: list[int] = []
        for position, (shape, dtype) in enumerate(inputs):
            if len(shape) > MOST_AXES:
                raise ModelError(f"a tensor has rank {len(shape)}; Limits.rank is {shared.limits.rank}")
            self._inputs.append((position, shape, INT64 if dtype.hasobject else dtype))
            headers += header_of(shape, dtype, declared[position])
        self._pack = pack_ids
        self._expected: Expectation | None = None
        self._make: Callable[[], Expectation] = partial(
            Expectation, shared, inputs, headers, [None] * outputs, None
        )

    def expecting(self, outputs: Sequence[Array]) -> Expectation:
        """Another thread may change what is expected at any time, but this returns one for these outputs."""
        expected, types = self._expected or self._make(), [(array.shape, array.dtype) for array in outputs]
        if expected.outputs != types:
            expected = Expectation(self._shared, expected.inputs, expected.headers, types, None)
        self._expected = expected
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
        ids = []
        for position, shape, dtype in self._inputs:
            array = arrays[position]
            if type(array) is not ndarray or array.shape != shape or array.dtype != dtype:
                return None
            flags = array.flags
            if not (flags.c_contiguous and flags.aligned):
                return None
            ids.append(id(array))
        if (expected := self._expected) is None:
            expected = self._expected = self._make()
        if outputs is None:
            outputs = []
            for shape, dtype in expected.outputs:
                outputs.append(array := new_array(shape, dtype))
                ids.append(id(array))
        else:
            ids += map(id, outputs)
        if outcome := expected.drive(self._pack(*ids), outputs, handles, watcher):
            outputs, self._make = outcome
            self._expected = None
        return outputs


class Calls:
    """Any number of threads may run it at once, as each call takes a frame and a workspace of its own."""

    def __init__(self, shared: Shared, types: Sequence[DType], declared: Sequence[DeclaredShape]) -> None:
        """Of the program's inputs. An extent is fixed where it is as `declared`."""
        self._shared, self._types, self._declared = shared, types, declared
        self._pack_ids = struct.Struct(f"{len(types) + len(shared.outputs)}P").pack
        self._calls: dict[tuple[object, ...], PreparedCall] = {}

    def prepared(self, shapes: tuple[tuple[int, ...], ...]) -> PreparedCall:
        if (call := self._calls.get(shapes)) is None:
            if len(self._calls) >= _KEPT_CALLS:
                self._calls.clear()
            inputs = list(zip(shapes, self._types, strict=True))
            call = self._calls[shapes] = PreparedCall(self._shared, inputs, self._declared, self._pack_ids)
        return call

    def run(self, arrays: Sequence[Array], watcher: Watcher | None = None) -> list[Array]:
        """The results, which the caller owns."""
        handles, call = ObjectHandles(), self.prepared(tuple([array.shape for array in arrays]))
        numbers = [handles.of(array) if array.dtype.hasobject else array for array in arrays]
        if (results := call.run(numbers, None, handles, watcher)) is None:
            found = [f"{array.dtype} {array.shape} with strides {array.strides}" for array in arrays]
            raise AssertionError(f"the program takes aligned arrays of {self._types} in C order, not {found}")
        return results
