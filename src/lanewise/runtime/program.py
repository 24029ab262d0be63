"""A compiled plan with its code loaded, ready to run."""

import ctypes
import struct
from collections.abc import Iterable, Sequence

import numpy as np

from lanewise.errors import BadValueError, ModelError, reraise_from_signal_handler
from lanewise.executable.model import CompiledPlan
from lanewise.executable.table import FIRST_INPUT, NOTE_BYTES
from lanewise.graph.node import Array, DType
from lanewise.runtime.loader import load_code
from lanewise.runtime.memory import Workspaces, address_of
from lanewise.runtime.pool import process_pool
from lanewise.shapes.sizes import Shape

# With no argument types, because ctypes takes longer to convert arguments than a small plan takes to run.
_WalkFunction = ctypes.CFUNCTYPE(None)
# Not `c_void_p` objects: free-threaded Python locks one to pass it, and a fork can strand that lock.
_word = ctypes.c_void_p.from_param


def is_laid_out_as(array: Array, shape: Shape, dtype: DType) -> bool:
    """Native code gets only an address, and trusts the plan for all the rest."""
    flags = array.flags
    return array.shape == shape and array.dtype == dtype and flags.c_contiguous and flags.aligned


class Program:
    def __init__(self, plan: CompiledPlan, workspaces: Workspaces, blank: CompiledPlan | None = None) -> None:
        self.plan = plan
        self.blank_outputs = (blank or plan).outputs  # in which only a fixed extent is an int
        addresses = load_code(plan.code)
        self._walk = _WalkFunction(addresses[plan.walk])
        self._serve = addresses[plan.serve] if plan.serve else 0
        self._kernels = np.array([addresses[symbol] for symbol in plan.kernels], np.uintp)
        self._workspaces, self._workspace_bytes = workspaces, plan.workspace_bytes
        self._arrays = plan.inputs + plan.outputs
        self._pack_bases = struct.Struct(f"{FIRST_INPUT + len(self._arrays)}P").pack
        self._constant_bases = np.array([*map(address_of, plan.constants)], np.uintp).tobytes()
        words = address_of(plan.table), address_of(self._kernels), plan.scratch_bytes, 0, len(plan.steps)
        self._no_faults = bytes(len(plan.checks) * NOTE_BYTES)
        self._arguments = tuple(map(_word, words))

    def new_outputs(self) -> list[Array]:
        outputs = []
        try:
            for shape, dtype in self.plan.outputs:
                outputs.append(np.empty(shape, dtype))
        except (MemoryError, ValueError) as error:
            reraise_from_signal_handler(error)
            raise ModelError(f"cannot get memory for the outputs: {error}") from None
        return outputs

    def run(self, arrays: Sequence[Array], steps: Iterable[range] | None = None) -> None:
        """`arrays` are the inputs and then the outputs.

        `steps` cuts the first pass into several native calls, and is asked for the next range after each.
        """
        for array, (shape, dtype) in zip(arrays, self._arrays, strict=True):
            if not is_laid_out_as(array, shape, dtype):
                found = f"{array.dtype} {array.shape} with strides {array.strides}"
                raise AssertionError(f"the plan takes an aligned {dtype} {shape} in C order, not {found}")
        self.run_checked(arrays, steps)

    def run_checked(self, arrays: Sequence[Array], steps: Iterable[range] | None = None) -> None:
        """`run`, for a caller that has asked `is_laid_out_as` itself."""
        if self.plan.passes == 1:
            return self.run_at(map(address_of, arrays), steps)
        for image in range(self.plan.passes):
            self.run_at([address_of(array[image : image + 1]) for array in arrays], None if image else steps)

    def run_at(self, addresses: Iterable[int], steps: Iterable[range] | None = None) -> None:
        """One pass, given the addresses of arrays that the caller has checked and keeps alive."""
        table, kernels, scratch_bytes, first, end = self._arguments
        workspace = self._workspaces.take(self._workspace_bytes)
        arena = workspace.address
        bases = self._pack_bases(arena + self.plan.arena_bytes, arena, *addresses) + self._constant_bases
        if self._no_faults:
            workspace.bytes[: len(self._no_faults)] = self._no_faults
        if steps is not None:
            for part in steps:
                arguments = table, kernels, bases, scratch_bytes, _word(part.start), _word(part.stop)
                process_pool().run(self._walk, arguments, self._serve, self.plan.threads)
        elif self._serve:
            arguments = table, kernels, bases, scratch_bytes, first, end
            process_pool().run(self._walk, arguments, self._serve, self.plan.threads)
        else:
            self._walk(table, kernels, bases, scratch_bytes, first, end, None)
        notes = self._no_faults and workspace.bytes[: len(self._no_faults)].tobytes()
        self._workspaces.give_back(workspace)
        if notes != self._no_faults:
            self._raise_first(notes)

    def _raise_first(self, notes: bytes) -> None:
        """Later faults may only follow from the first."""
        for (node, text), note in zip(self.plan.checks, struct.iter_unpack("3q", notes), strict=True):
            failed, value, limit = note
            if failed:
                raise BadValueError(f"{node}: {text.format(value=value, limit=limit)}")
