"""The sweep of a recurrent layer."""

from collections.abc import Iterator

from lanewise.codegen.products import FLOAT32
from lanewise.graph.node import FLOAT
from lanewise.graph.operators.recurrent import BAD_LENGTH, Recurrence
from lanewise.kernels.arguments import Address
from lanewise.kernels.recurrence import (
    PANEL,
    TILE,
    Panels,
    RecurrenceArguments,
    RecurrentCell,
    SequenceArgument,
)
from lanewise.lowering.calls import Sweep
from lanewise.lowering.rules.stages import PlacedNode
from lanewise.lowering.views import Buffer, fault_address
from lanewise.shapes.sizes import fixed, round_up, smaller, specialise
from lanewise.tuning import costs


def recurrence(placed: PlacedNode, op: Recurrence) -> Iterator[Sweep]:
    output, firsts = placed.views.output, placed.views.operands
    input, lengths, *weights = placed.views.inputs
    (_, batch, directions, units), time_steps = output.shape, input.shape[0]
    cell, lanes, units = op.cell, placed.target.lanes, specialise(units)
    kernel = RecurrentCell(cell, len(firsts), units % lanes, tiled=fixed(batch) not in range(TILE))

    slot_stride = round_up(units, lanes)
    record_stride = (len(firsts) + 1) * slot_stride + round_up(cell.gates * units, PANEL * lanes)
    input_gate = input.step(2, units)
    arguments = RecurrenceArguments(
        output=SequenceArgument(output.address, output.strides[2], output.strides[1], output.strides[0]),
        input=SequenceArgument(input.address, cell.gates * input_gate, input.strides[1], input.strides[0]),
        input_gate=input_gate,
        input_vector=input.step(2, lanes),
        lengths=SequenceArgument(lengths.address, direction=0, sequence=lengths.strides[0], time=0),
        bad_length=fault_address(BAD_LENGTH),
        weights=tuple([Panels(view.address, view.strides[0], view.strides[1]) for view in weights]),
        firsts=tuple(
            [SequenceArgument(view.address, view.strides[1], view.strides[0], time=0) for view in firsts]
        ),
        time_steps=time_steps,
        batch=batch,
        directions=directions,
        forwards=op.forwards,
        units=units,
        scratch=Address(Buffer("scratch", batch * record_stride * FLOAT.itemsize), 0),
        slot_stride=slot_stride,
        record_stride=record_stride,
    )
    gates = time_steps * batch * directions * cell.gates * units
    cycles = gates * (units * FLOAT32.cycles + costs.ROWWISE) / lanes
    together = batch if cell.rounds_source else smaller(batch, 2 * TILE)
    views = (output, input, lengths, *weights, *firsts)
    yield Sweep(kernel, arguments, views, directions * batch, together, cycles, gates * units)
