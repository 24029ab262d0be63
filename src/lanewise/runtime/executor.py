"""A compiled model with its code loaded, ready to run."""

import ctypes
import struct
from collections.abc import Sequence

import numpy as np

from lanewise.executable.assembler import assemble
from lanewise.executable.model import CompiledModel
from lanewise.graph.limits import Limits
from lanewise.graph.node import Array
from lanewise.program.interface import DeclaredShape
from lanewise.program.parts import Block, Call
from lanewise.runtime.calls import PreparedCall
from lanewise.runtime.linked_code import load_code
from lanewise.runtime.loader import native_function
from lanewise.runtime.memory import Workspaces
from lanewise.runtime.objects import ObjectHandles
from lanewise.runtime.stops import Host, Shared
from lanewise.runtime.templates import Templates
from lanewise.runtime.watching import Watcher

_KEPT_CALLS = 1024

Declared = Sequence[DeclaredShape]  # of each input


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
            # No argument types: ctypes takes longer to convert arguments than a small plan takes to run.
            drive=native_function(addresses[model.drive], ctypes.c_int),
            walk=addresses[model.walk],
            pack_ids=struct.Struct(f"{len(program.inputs) + len(assembly.outputs)}P").pack,
            only_subgraph=_only_subgraph(program.body),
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
            if len(self._calls) >= _KEPT_CALLS:
                self._calls.clear()
            inputs = list(zip(shapes, self._types, strict=True))
            call = self._calls[shapes] = PreparedCall(self._shared, inputs, self._declared)
        return call

    def run(self, arrays: Sequence[Array], watcher: Watcher | None = None) -> list[Array]:
        """The results, which the caller owns."""
        handles, call = ObjectHandles(), self.prepared(tuple([array.shape for array in arrays]))
        numbers = [handles.of(array) if array.dtype.hasobject else array for array in arrays]
        if (results := call.run(numbers, None, handles, watcher)) is None:
            found = [f"{array.dtype} {array.shape} with strides {array.strides}" for array in arrays]
            raise AssertionError(f"the program takes aligned arrays of {self._types} in C order, not {found}")
        return results


def _only_subgraph(block: Block) -> int | None:
    if len(block.parts) == 1 and isinstance(call := block.parts[0], Call) and not call.by_value:
        return call.subgraph
    return None
