"""The three C functions. They check their arguments, fill in the workspace and call the driver."""

from lanewise.codegen.linking import INT, EntryBuilder
from lanewise.codegen.values import Pointer, Scalar
from lanewise.executable.frame import ChoiceField, FrameField, SiteField, Status
from lanewise.executable.table import ALIGNMENT
from lanewise.exporting.interface import ERROR_ARGUMENT, ERROR_CPU, ERROR_INPUT, ERROR_TRIPS, CInterface
from lanewise.exporting.linked import CONTROL, Linked

CPU_IS_ABLE, WEIGHTS = "lanewise.check_cpu", "lanewise.weights"

# Words at the start of the workspace. The first holds the address of the program that it was prepared for,
# and the last is one more than the run's result once that is known.
_PREPARED, _ARRIVALS, _DONE = range(3)


def run_module(interface: CInterface, linked: Linked) -> str:
    k = EntryBuilder(interface.target)
    workspace = _take_arguments(k, interface, linked)
    return k.finish(f"{interface.name}_run", _drive(k, linked, workspace, k.null()))


def prepare_module(interface: CInterface, linked: Linked) -> str:
    k = EntryBuilder(interface.target)
    state = _take_arguments(k, interface, linked).to(k.word)
    for word in k.range(0, linked.frame_start * 8 // interface.target.architecture.word_bits):
        k.store_release(k.scalar(0), state + word)
    k.store_release(k.number(k.data(linked.instructions)), state + _PREPARED)
    return k.finish(f"{interface.name}_prepare")


def work_module(interface: CInterface, linked: Linked) -> str:
    """The first thread to arrive drives the program, so no thread ever waits for one that has not come."""
    k = EntryBuilder(interface.target)
    workspace = k.pointer_parameter("i8")
    state, control = workspace.to(k.word), workspace + CONTROL
    k.require(k.status_of(CPU_IS_ABLE) > 0, ERROR_CPU)
    k.require(k.is_aligned(workspace, ALIGNMENT), ERROR_ARGUMENT)
    k.require(k.load_acquire(state + _PREPARED).equals(k.number(k.data(linked.instructions))), ERROR_ARGUMENT)
    thread = k.add_release(k.scalar(1), state + _ARRIVALS)
    with k.when(thread.equals(0)):
        k.store_release(_drive(k, linked, workspace, control) + 1, state + _DONE)
    with k.repeat([]) as again:
        if linked.serve:
            with k.when(thread.within(linked.threads)):
                k.call(k.code(linked.serve), control, thread, 1)
        k.spin_hint()
        done = k.load_acquire(state + _DONE)
        again.append(done.equals(0))
    return k.finish(f"{interface.name}_work", done - 1)


def _take_arguments(k: EntryBuilder, interface: CInterface, linked: Linked) -> Pointer:
    """Checks them, sets up the frame and returns the workspace."""
    workspace, inputs, outputs = (k.pointer_parameter(element) for element in ("i8", "ptr", "ptr"))
    k.require(k.status_of(CPU_IS_ABLE) > 0, ERROR_CPU)
    k.require(k.is_aligned(workspace, ALIGNMENT), ERROR_ARGUMENT)
    k.put(workspace.to(k.word) + _PREPARED, 0)
    place = (workspace + linked.addresses_start).to(k.word)
    k.put(place, workspace + linked.memory_start)
    k.put(place + 1, linked.memory_bytes)
    place += 2
    for array, tensors in ((inputs, interface.inputs), (outputs, interface.outputs)):
        for position, tensor in enumerate(tensors):
            k.require(k.is_set(array), ERROR_ARGUMENT)
            address = k.load_pointer(array + position, "i8")
            if tensor.bytes:  # malloc(0) may return null
                k.require(k.is_aligned(address, tensor.dtype.itemsize), ERROR_ARGUMENT)
            k.put(place, address)
            place += 1
    _set_up_frame(k, linked, workspace)
    return workspace


def _set_up_frame(k: EntryBuilder, linked: Linked, workspace: Pointer) -> None:
    """A subgraph has one template, or none if it lies on a side that cannot run."""
    frame = (workspace + linked.frame_start).to(k.word)
    k.put(frame + FrameField.INSTRUCTIONS, k.data(linked.instructions))
    k.put(frame + FrameField.WALK, k.code(linked.model.walk))
    k.put(frame + FrameField.WEIGHTS, k.data(WEIGHTS))
    k.put(frame + FrameField.DATA_OFFSET, 0)
    k.put(frame + FrameField.WATCH, 0)
    by_subgraph = {entry.template.subgraph: entry for entry in linked.templates}
    for subgraph, offset in linked.assembly.sites.items():
        site, entry = frame + offset, by_subgraph.get(subgraph)
        k.put(site + SiteField.COUNT, int(entry is not None))
        k.put(site + SiteField.PLAN, 0)
        if entry:
            assert not entry.template.evaluate, "a template for fixed shapes has no tape"
            choices = (workspace + entry.start).to(k.word)
            choice = choices + 1
            k.put(site + SiteField.CHOICES, choices)
            k.put(site + SiteField.ROOM, choice + len(ChoiceField))
            k.put(choices, choice)
            k.put(choice + ChoiceField.TEMPLATE, k.data(entry.words))
            k.put(choice + ChoiceField.KERNELS, k.data(entry.kernels))
            k.put(choice + ChoiceField.CONSTANTS, k.data(entry.offsets))


def _drive(k: EntryBuilder, linked: Linked, workspace: Pointer, control: Pointer) -> Scalar:
    """Returns the C function's result."""
    frame, memory = workspace + linked.frame_start, (workspace + linked.addresses_start).to(k.word)
    arguments = frame, memory, k.data(linked.shapes), memory + 2, control
    status = k.status_from(k.code(linked.model.drive, INT), *arguments).resized(k.word)
    error = k.select(status.equals(Status.TOO_MANY_TRIPS), ERROR_TRIPS, ERROR_INPUT)
    return k.select(status.equals(Status.DONE), 0, error)
