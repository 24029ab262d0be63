"""A plan with its code and constants loaded, ready to run."""

import ctypes
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import Array
from lanewise.lowering.plan import FIRST_INPUT, Plan
from lanewise.runtime import code
from lanewise.runtime.memory import Constants, address_of, pages
from lanewise.runtime.pool import process_pool, walk_function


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
        except IndexError:
            pass
        memory = pages(size)
        return memory, address_of(memory)

    def give_back(self, workspace: tuple[Array, int]) -> None:
        self._idle.append(workspace)


class Program:
    def __init__(self, plan: Plan, inputs: int, constants: Constants, workspaces: Workspaces) -> None:
        self._kernels = np.array(code.addresses(plan.kernels, plan.target), np.uintp)
        self._constants = constants.load(plan.constants)
        self.plan = replace(plan, constants=())  # their recipes refer to the unpacked weights
        self._workspaces = workspaces
        self._variable_bases = FIRST_INPUT + inputs + len(plan.outputs)
        bases = [*[0] * self._variable_bases, *map(address_of, self._constants)]
        self._bases = (ctypes.c_size_t * len(bases))(*bases)
        self._tables = address_of(plan.table), address_of(self._kernels)
        self._walk = walk_function(plan.target)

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
            return self._run_pass(arrays, steps)
        for image in range(self.plan.passes):
            self._run_pass([array[image : image + 1] for array in arrays], None if image else steps)

    def _run_pass(self, arrays: Sequence[Array], steps: Iterable[range] | None) -> None:
        plan, (table, kernels) = self.plan, self._tables
        workspace = self._workspaces.take(plan.workspace_bytes)
        bases = type(self._bases).from_buffer_copy(self._bases)
        bases[: self._variable_bases] = [
            workspace[1] + plan.arena_bytes,
            workspace[1],
            *map(address_of, arrays),
        ]
        start = ctypes.addressof(bases)
        if plan.threads == 1 and steps is None:  # small plans, to which every microsecond matters
            self._walk(table, kernels, start, plan.scratch_bytes, 0, len(plan.steps), None)
        else:
            for part in steps or (range(len(plan.steps)),):
                arguments = table, kernels, start, plan.scratch_bytes, part.start, part.stop
                process_pool().run(plan.target, plan.threads, *arguments)
        self._workspaces.give_back(workspace)
