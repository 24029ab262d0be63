"""A recurrent cell, run along sequences. Each time step is a product with the state, and then expressions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.node import FLOAT
from lanewise.graph.operators.recurrent import AS_BYTE, Cell, Substep
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.support.faults import report_unless

PANEL = 4  # vectors of the weights' rows
TILE = 3  # sequences that share each load of the weights


class SequenceArgument(NamedTuple, Generic[Word]):
    """Strides are in elements."""

    address: Address[Word]
    direction: Word
    sequence: Word
    time: Word


class Panels(NamedTuple, Generic[Word]):
    address: Address[Word]
    direction: Word
    panel: Word


class RecurrenceArguments(NamedTuple, Generic[Word]):
    output: SequenceArgument[Word]
    input: SequenceArgument[Word]
    input_gate: Word  # the stride between gates
    input_vector: Word
    lengths: SequenceArgument[Word]
    bad_length: Address[Word]
    weights: tuple[Panels[Word], ...]
    firsts: tuple[SequenceArgument[Word], ...]
    time_steps: Word
    batch: Word
    directions: Word
    forwards: Word
    units: Word
    # Each sequence has a record in scratch: its slots, one more for a rounded source, and then the products.
    scratch: Address[Word]
    slot_stride: Word
    record_stride: Word


@dataclass(frozen=True)
class RecurrentCell(Kernel):
    """Tasks share out the sequences of the first direction, followed by those of the second."""

    Arguments = RecurrenceArguments

    cell: Cell
    slots: int
    last_vector: int  # units left over after the whole vectors
    tiled: bool  # whether a batch may fill a tile

    @property
    def label(self) -> str:
        return f"recurrence of {self.cell.gates} gates"

    def lengths(self) -> Mapping[str, int]:
        return {"weights": len(self.cell.substeps), "firsts": self.slots}

    def emit(self, k: KernelBuilder, own: RecurrenceArguments[Scalar]) -> None:
        for direction in k.range(0, own.directions):
            first = k.scalar(k.max(k.first - own.batch * direction, 0))
            last = k.min(k.last - own.batch * direction, own.batch)
            with k.when(first < last):
                _Sequences(self, k, own, k.scalar(direction), first, k.scalar(last)).emit()


@dataclass
class _Sequences:
    """Those from `first` to `last`, in one direction."""

    kernel: RecurrentCell
    k: KernelBuilder
    own: RecurrenceArguments[Scalar]
    direction: Scalar
    first: Scalar
    last: Scalar

    def emit(self) -> None:
        k, own, cell = self.k, self.own, self.kernel.cell
        for sequence in self._sequences():
            length = self._length(sequence)
            report_unless(
                k, (length >= 0) & (length <= own.time_steps), own.bad_length, length, own.time_steps
            )
            for unit, count in self._vectors():
                for slot, first in enumerate(own.firsts):
                    value = k.load_constant(self._at(first, sequence) + unit, count)
                    k.store(value, self._slot(sequence, slot) + unit)
        for done in k.range(0, own.time_steps):
            time = k.select(self.direction < own.forwards, done, own.time_steps - 1 - done)
            gate = 0
            for substep, weights in zip(cell.substeps, own.weights, strict=True):
                source = self._rounded(substep.source) if cell.rounds_source else substep.source
                self._multiply(source, weights, substep.gates, time)
                self._update(substep, gate, time)
                gate += substep.gates
            self._write(0, time, least_length=time + 1)
        for state in range(cell.states):
            self._write(state, own.time_steps + state, least_length=1)

    def _sequences(self) -> Iterator[Index]:
        return self.k.range(self.first, self.last, nonempty=True)

    def _vectors(self) -> Iterator[tuple[Index, int]]:
        """The first unit of each, and how many it holds."""
        whole = self.own.units - self.kernel.last_vector
        for unit in self.k.range(0, whole, self.k.lanes):
            yield unit, self.k.lanes
        if self.kernel.last_vector:
            yield whole, self.kernel.last_vector

    def _at(self, tensor: SequenceArgument[Scalar], sequence: Index, time: Index = 0) -> Pointer:
        start = self.k.pointer(tensor.address, FLOAT) + tensor.direction * self.direction
        return start + tensor.sequence * sequence + tensor.time * time

    def _slot(self, sequence: Index, slot: int) -> Pointer:
        own = self.own
        return self.k.pointer(own.scratch, FLOAT) + own.record_stride * sequence + own.slot_stride * slot

    def _products(self, sequence: Index) -> Pointer:
        return self._slot(sequence, self.kernel.slots + 1)

    def _length(self, sequence: Index) -> Scalar:
        """It is only ever compared, so no value can lead outside a tensor."""
        return self.k.load_integer(self._at(self.own.lengths, sequence).to("i32")).signed(self.k.word)

    def _broadcast(self, pointer: Pointer) -> Vector:
        return self.k.load(pointer, lanes=1).shuffle([0] * self.k.lanes)

    def _rounded(self, source: int) -> int:
        """Fills the spare slot, and returns it."""
        k, spare = self.k, self.kernel.slots
        bounds = [k.splat(0), k.splat(0)]
        for sequence in k.range(self.first, self.last, carry=bounds):
            for unit in k.range(0, self.own.units, carry=bounds):
                value = self._broadcast(self._slot(sequence, source) + unit)
                bounds[:] = bounds[0].at_most(value), bounds[1].at_least(value)
        for sequence in self._sequences():
            for unit in k.range(0, self.own.units, k.lanes):
                value = k.load(self._slot(sequence, source) + unit)
                k.store(k.apply(AS_BYTE, [value, *bounds], FLOAT), self._slot(sequence, spare) + unit)
        return spare

    def _multiply(self, source: int, weights: Panels[Scalar], gates: int, time: Scalar) -> None:
        """Every other time step takes the panels backwards, and so starts with those still in cache."""
        k, width = self.k, PANEL * self.k.lanes
        panels = k.scalar(self.own.units * gates + (width - 1)) // width
        matrix = k.pointer(weights.address, FLOAT) + weights.direction * self.direction
        rest = self.last - (self.last - self.first) % TILE if self.kernel.tiled else self.first
        for done in k.range(0, panels, nonempty=True):
            panel = k.select((time & 1).equals(0), done, panels - 1 - done)
            start = matrix + weights.panel * panel
            if self.kernel.tiled:
                for sequence in k.range(self.first, rest, TILE):
                    self._multiply_tile(source, start, panel * width, [sequence + i for i in range(TILE)])
            for sequence in k.range(rest, self.last):
                self._multiply_tile(source, start, panel * width, [sequence])

    def _multiply_tile(self, source: int, panel: Pointer, column: Index, sequences: list[Index]) -> None:
        """It holds the inputs. `multiply_accumulate` holds the weights, and would spill with 16 registers."""
        k = self.k
        sums = [k.splat(0)] * (PANEL * len(sequences))
        for unit in k.range(0, self.own.units, carry=sums, nonempty=True):
            values = [self._broadcast(self._slot(sequence, source) + unit) for sequence in sequences]
            for vector in range(PANEL):
                weight = k.load_constant(panel + unit * (PANEL * k.lanes) + vector * k.lanes)
                sums[vector::PANEL] = map(weight.multiply_add, values, sums[vector::PANEL])
        for position, total in enumerate(sums):
            row, vector = divmod(position, PANEL)
            k.store(total, self._products(sequences[row]) + column + vector * k.lanes)

    def _update(self, substep: Substep, first_gate: int, time: Scalar) -> None:
        k, own, gates = self.k, self.own, range(substep.gates)
        for sequence in self._sequences():
            with k.when(time < self._length(sequence)):
                for unit, count in self._vectors():
                    slots = [self._slot(sequence, slot) + unit for slot in range(self.kernel.slots)]
                    x = self._at(own.input, sequence, time) + own.input_vector * (unit // k.lanes)
                    products = self._products(sequence) + unit
                    arguments = [k.load(slot) for slot in slots]
                    arguments += [
                        k.load_constant(x + own.input_gate * (first_gate + g), count) for g in gates
                    ]
                    arguments += [
                        k.load(products + own.units * g, lanes=count).resized(k.lanes) for g in gates
                    ]
                    for slot, update in substep.updates:
                        k.store(k.apply(update, arguments, FLOAT), slots[slot])

    def _write(self, slot: int, time: Index, least_length: Index) -> None:
        """A shorter sequence gives zeros."""
        k = self.k
        for sequence in self._sequences():
            is_long_enough = self._length(sequence) >= least_length
            for unit, count in self._vectors():
                value = [k.splat(0)]
                with k.when(is_long_enough, value):
                    value[0] = k.load(self._slot(sequence, slot) + unit)
                k.store(value[0], self._at(self.own.output, sequence, time) + unit, count)
