"""The three C functions. They check their arguments, fill in the workspace and call the walker.

The workspace is: three words of state, the walker's control block, the bases, the arena, then the scratch.
"""

from typing import NamedTuple

from lanewise.codegen.linking import EntryBuilder
from lanewise.codegen.values import Pointer
from lanewise.executable.model import CompiledPlan
from lanewise.executable.table import ALIGNMENT, ARENA, FIRST_INPUT, LINE, NOTE_BYTES, SCRATCH, control_bytes
from lanewise.exporting.interface import ERROR_ARGUMENT, ERROR_CPU, ERROR_INPUT, CInterface
from lanewise.shapes.sizes import round_up

CPU_IS_ABLE, WEIGHTS = "lanewise.check_cpu", "lanewise.weights"

# Words at the start of the workspace. The first holds the address of the plan that it was prepared for.
_PREPARED, _ARRIVALS, _DONE = range(3)
_CONTROL = LINE


class Linked(NamedTuple):
    """A plan, and the symbols of its data."""

    plan: CompiledPlan
    table: str
    kernels: str  # their addresses
    offsets: str  # of its constants in the weights

    @property
    def bases_start(self) -> int:
        return _CONTROL + control_bytes(self.plan.threads)

    def arena_start(self, interface: CInterface) -> int:
        bases = FIRST_INPUT + len(interface.inputs) + len(interface.outputs) + len(self.plan.constants)
        return round_up(self.bases_start + bases * interface.target.architecture.word_bits // 8, ALIGNMENT)

    def workspace_bytes(self, interface: CInterface) -> int:
        """A whole number of alignments, as `aligned_alloc` wants."""
        return round_up(self.arena_start(interface) + self.plan.workspace_bytes, ALIGNMENT)


def run_module(interface: CInterface, linked: Linked) -> str:
    k = EntryBuilder(interface.target)
    workspace = _take_arguments(k, interface, linked)
    _walk(k, linked, workspace, k.null())
    _require_no_faults(k, interface, linked, workspace)
    return k.finish(f"{interface.name}_run")


def prepare_module(interface: CInterface, linked: Linked) -> str:
    k = EntryBuilder(interface.target)
    state = _take_arguments(k, interface, linked).to(k.word)
    for word in k.range(0, linked.bases_start * 8 // interface.target.architecture.word_bits):
        k.store_release(k.scalar(0), state + word)
    k.store_release(k.number(k.data(linked.table)), state + _PREPARED)
    return k.finish(f"{interface.name}_prepare")


def work_module(interface: CInterface, linked: Linked) -> str:
    """The first thread to arrive walks the plan, so no thread ever waits for one that has not come."""
    k = EntryBuilder(interface.target)
    workspace = k.pointer_parameter("i8")
    state, control = workspace.to(k.word), workspace + _CONTROL
    k.require(k.status_of(CPU_IS_ABLE) > 0, ERROR_CPU)
    k.require(k.is_aligned(workspace, ALIGNMENT), ERROR_ARGUMENT)
    k.require(k.load_acquire(state + _PREPARED).equals(k.number(k.data(linked.table))), ERROR_ARGUMENT)
    thread = k.add_release(k.scalar(1), state + _ARRIVALS)
    for _ in k.when(thread.equals(0)):
        _walk(k, linked, workspace, control)
        k.store_release(k.scalar(1), state + _DONE)
    with k.repeat([]) as again:
        if linked.plan.serve:
            for _ in k.when(thread.within(linked.plan.threads)):
                k.call(k.code(linked.plan.serve), control, thread, 1)
        k.spin_hint()
        again.append(k.load_acquire(state + _DONE).equals(0))
    _require_no_faults(k, interface, linked, workspace)
    return k.finish(f"{interface.name}_work")


def _take_arguments(k: EntryBuilder, interface: CInterface, linked: Linked) -> Pointer:
    """Checks them, fills in the bases and returns the workspace."""
    workspace, inputs, outputs = (k.pointer_parameter(element) for element in ("i8", "ptr", "ptr"))
    k.require(k.status_of(CPU_IS_ABLE) > 0, ERROR_CPU)
    k.require(k.is_aligned(workspace, ALIGNMENT), ERROR_ARGUMENT)
    k.store_release(k.scalar(0), workspace.to(k.word) + _PREPARED)
    bases, arena = (workspace + linked.bases_start).to("ptr"), workspace + linked.arena_start(interface)
    k.store_pointer(arena + linked.plan.arena_bytes, bases + SCRATCH)
    k.store_pointer(arena, bases + ARENA)
    slot = bases + FIRST_INPUT
    for array, tensors in ((inputs, interface.inputs), (outputs, interface.outputs)):
        for position, tensor in enumerate(tensors):
            k.require(k.is_set(array), ERROR_ARGUMENT)
            address = k.load_pointer(array + position, "i8")
            if tensor.bytes:  # malloc(0) may return null
                k.require(k.is_aligned(address, tensor.dtype.itemsize), ERROR_ARGUMENT)
            k.store_pointer(address, slot)
            slot += 1
    for number in k.range(0, len(linked.plan.constants)):
        offset = k.load_integer(k.data(linked.offsets, k.word) + number)
        k.store_pointer(k.data(WEIGHTS) + offset, slot + number)
    for number in k.range(0, len(linked.plan.checks)):
        k.store_own(k.scalar(0), (arena + number * NOTE_BYTES).to(k.word))
    return workspace


def _require_no_faults(k: EntryBuilder, interface: CInterface, linked: Linked, workspace: Pointer) -> None:
    for number in range(len(linked.plan.checks)):
        note = workspace + linked.arena_start(interface) + number * NOTE_BYTES
        k.require(k.load_own(note.to(k.word)).equals(0), ERROR_INPUT)


def _walk(k: EntryBuilder, linked: Linked, workspace: Pointer, control: Pointer) -> None:
    tables = k.data(linked.table), k.data(linked.kernels), workspace + linked.bases_start
    k.call(k.code(linked.plan.walk), *tables, linked.plan.scratch_bytes, 0, len(linked.plan.steps), control)
