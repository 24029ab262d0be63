"""A compiled model with its code loaded, ready to run."""

import ctypes
from collections.abc import Sequence

import numpy as np

from lanewise.errors import ModelError
from lanewise.executable.assembler import assemble
from lanewise.executable.model import CompiledModel
from lanewise.graph.limits import MOST_AXES, Limits
from lanewise.graph.node import Array
from lanewise.program.known import KnownTensor
from lanewise.runtime.calls import PreparedCall
from lanewise.runtime.loader import load_code
from lanewise.runtime.memory import Workspaces
from lanewise.runtime.objects import ObjectHandles
from lanewise.runtime.stops import Host, Shared
from lanewise.runtime.templates import Templates
from lanewise.runtime.watching import Watcher

# With no argument types, because ctypes takes longer to convert arguments than a small plan takes to run.
_DriveFunction = ctypes.CFUNCTYPE(ctypes.c_int)
_KEPT_CALLS = 1024

Declared = Sequence[tuple[int | str | None, ...] | None]  # the shape of each input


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
        program, addresses = model.program, load_code(model.code)
        assembly = assemble(program, limits)
        self._shared = Shared(
            program=program,
            assembly=assembly,
            instructions=np.array(assembly.words, np.intp),
            drive=_DriveFunction(addresses[model.drive]),
            walk=addresses[model.walk],
            templates=Templates(model.templates),
            host=host,
            limits=limits,
            workspaces=workspaces or Workspaces(),
            idle_frames=[],
        )
        self._types = [program.types[name] for name in program.inputs]
        self._declared = declared or [None] * len(program.inputs)
        self._calls: dict[tuple[object, ...], PreparedCall] = {}

    def prepared(self, shapes: tuple[tuple[int, ...], ...]) -> PreparedCall:
        if (call := self._calls.get(shapes)) is None:
            if (rank := max(map(len, shapes), default=0)) > MOST_AXES:
                raise ModelError(f"a tensor has rank {rank}; Limits.rank is {self._shared.limits.rank}")
            if len(self._calls) >= _KEPT_CALLS:
                self._calls.clear()
            inputs = [KnownTensor.declared(*x) for x in zip(shapes, self._types, self._declared, strict=True)]
            call = self._calls[shapes] = PreparedCall(self._shared, inputs)
        return call

    def run(self, arrays: Sequence[Array], watcher: Watcher | None = None) -> list[Array]:
        """The results, which the caller owns."""
        handles, call = ObjectHandles(), self.prepared(tuple([array.shape for array in arrays]))
        numbers = [handles.of(array) if array.dtype.hasobject else array for array in arrays]
        if (results := call.run(numbers, None, handles, watcher)) is None:
            found = [f"{array.dtype} {array.shape} with strides {array.strides}" for array in arrays]
            raise AssertionError(f"the program takes aligned arrays of {self._types} in C order, not {found}")
        return results
