"""A plan with its code and constants loaded, ready to run."""

import ctypes
import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from lanewise.compiler import code
from lanewise.errors import ModelError
from lanewise.executable.table import FIRST_INPUT
from lanewise.graph.node import Array
from lanewise.kernels.walker import Walk
from lanewise.runtime.memory import Constants, address_of, pages
from lanewise.runtime.pool import process_pool
from lanewise.scheduling.plan import Plan


class Workspaces:
    """Memory for the calls that are under way: one block for each, kept for the next."""

    def __init__(self) -> None:
        self._idle: list[tuple[Array, int]] = []

    def take(self, size: int) -> tuple[Array, int]:
        """The block and its address."""
        try:
            workspace = self._idle.pop()
            if len(workspace[0]) >= size:
                return workspace
            size = max(size, 2 * len(workspace[0]))  # untouched pages are free, and touching them anew is not
        except IndexError:
            pass
        memory = pages(size)
        return memory, address_of(memory)

    def give_back(self, workspace: tuple[Array, int]) -> None:
        self._idle.append(workspace)


class Program:
    def __init__(self, plan: Plan, inputs: int, constants: Constants, workspaces: Workspaces) -> None:
        self._kernels = np.array(code.addresses(plan.kernels, plan.target), np.uintp)
        self.constants = constants.load(plan.constants)
        self.plan = replace(plan, constants=())  # their recipes refer to the unpacked weights
        self._workspaces = workspaces
        self._variable_bases = struct.Struct(f"{FIRST_INPUT + inputs + len(plan.outputs)}P").pack
        self._constant_bases = np.array([*map(address_of, self.constants)], np.uintp).tobytes()
        self._workspace_bytes = plan.workspace_bytes
        # Converted once: small plans notice every microsecond.
        words = address_of(plan.table), address_of(self._kernels), plan.scratch_bytes, 0, len(plan.steps)
        self._arguments = [ctypes.c_void_p(word) for word in words]
        self._walk_alone = ctypes.CFUNCTYPE(None)(*code.addresses([Walk()], plan.target))

    def new_outputs(self) -> list[Array]:
        try:
            return [np.empty(shape, dtype) for shape, dtype in self.plan.outputs]
        except (MemoryError, ValueError) as error:
            raise ModelError(f"cannot get memory for the outputs: {error}") from None

    def run(self, arrays: Sequence[Array], steps: Iterable[range] | None = None) -> None:
        """`arrays` are the inputs and then the outputs: aligned, and exactly as the plan expects them.

        `steps` cuts the first pass into several native calls, and is asked for the next range after each.
        """
        if self.plan.passes == 1:
            return self.run_at([*map(address_of, arrays)], steps)
        for image in range(self.plan.passes):
            self.run_at([address_of(array[image : image + 1]) for array in arrays], None if image else steps)

    def run_at(self, addresses: Sequence[int], steps: Iterable[range] | None = None) -> None:
        """`run`, given the addresses of arrays that the caller keeps alive."""
        plan, (table, kernels, scratch_bytes, first, end) = self.plan, self._arguments
        workspace = self._workspaces.take(self._workspace_bytes) if self._workspace_bytes else None
        arena = workspace[1] if workspace else 0
        bases = self._variable_bases(arena + plan.arena_bytes, arena, *addresses) + self._constant_bases
        if plan.threads == 1 and steps is None:
            self._walk_alone(table, kernels, bases, scratch_bytes, first, end, None)
        else:
            for part in steps or (range(len(plan.steps)),):
                arguments = table, kernels, bases, plan.scratch_bytes, part.start, part.stop
                process_pool().run(plan.target, plan.threads, *arguments)
        if workspace:
            self._workspaces.give_back(workspace)
