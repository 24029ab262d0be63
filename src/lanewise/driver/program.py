"""The driver: one generated function that interprets any program. executable/frame.py has its signature.

An instruction changes nothing that it reads until it can no longer stop, so it can always be repeated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lanewise.codegen.values import Index, Pointer, Scalar
from lanewise.driver import tensors
from lanewise.driver.calls import PlanCall
from lanewise.driver.tensors import DriverBuilder
from lanewise.executable.frame import (
    HEADER_WORDS,
    MOST_OUTGROWN,
    REGISTER_WORDS,
    FrameField,
    Status,
    TensorField,
)
from lanewise.executable.instructions import Opcode, ProgramHead
from lanewise.targets import Target


@dataclass(frozen=True)
class Drive:
    is_hot: bool  # whether LLVM should take the time to make it quick

    def ir(self, target: Target, symbol: str) -> str:
        k = DriverBuilder(target)
        with k.when(k.is_set(k.shapes)):
            _start(k)
        place = k.frame + FrameField.POSITION
        with k.repeat([]) as again:
            position = k.load_own(place)
            opcode = k.load_own(k.instructions + position)
            handlers = _Handlers(k, position).handlers
            k.switch(opcode, {op: partial(_advance, k, place, handler) for op, handler in handlers.items()})
            again.append(opcode < Opcode.STOP)
        with k.when(opcode.equals(Opcode.FINISH)):
            _check_outputs(k)
            k.require(k.load_own(k.frame + FrameField.OUTGROWN_BYTES) < MOST_OUTGROWN + 1, Status.WASTEFUL)
        status = k.select(opcode.equals(Opcode.STOP), k.load_own(k.instructions + position + 1), Status.DONE)
        return k.finish(symbol, status)


def _advance(k: DriverBuilder, place: Pointer, handler: Callable[[], Index]) -> None:
    k.put(place, handler())


def _start(k: DriverBuilder) -> None:
    """Resets the frame for a new call, and binds the caller's arrays to the first registers."""
    k.put(k.frame + FrameField.POSITION, len(ProgramHead._fields))
    k.put(k.frame + FrameField.TRIPS, 0)
    k.copy_words(k.frame + FrameField.FREE, k.workspace, 2)
    k.put(k.frame + FrameField.OUTGROWN_BYTES, 0)
    offset = k.load_own(k.frame + FrameField.DATA_OFFSET)
    given = [k.scalar(0), k.scalar(0)]  # positions in the shapes, and in the arrays
    for register in k.range(len(FrameField), k.head.end_of_outputs, REGISTER_WORDS, given):
        tensor, header, address = k.frame + register, k.shapes + given[0], [k.load_own(k.arrays + given[1])]
        with k.when(offset > 0, address):
            address[0] = k.load_own((k.follow(k.arrays + given[1], "i8") + offset).to(k.word))
        with k.when(k.head.first_output.equals(register)):
            k.put(k.frame + FrameField.SHAPES, header)
        given[:] = given[0] + k.take_header(tensor, header), given[1] + 1
        k.put(tensor + TensorField.BUFFER, address[0])
        k.put(tensor + TensorField.DATA, address[0])
        k.put(tensor + TensorField.CAPACITY, k.load_own(tensor + TensorField.BYTES))
    is_reserved = k.load_own(k.frame + FrameField.IS_RESERVED) > 0
    for register in k.range(k.head.end_of_outputs, k.head.end_of_registers, REGISTER_WORDS):
        capacity = k.frame + register + TensorField.CAPACITY
        k.put(capacity, k.select(is_reserved, k.load_own(capacity), 0))
        k.put(k.frame + register + TensorField.BYTES, 0)


def _check_outputs(k: DriverBuilder) -> None:
    """An output that has the size and the shape that were expected lies in the caller's memory."""
    shapes, position = k.follow(k.frame + FrameField.SHAPES), [k.scalar(0)]
    for register in k.range(k.head.first_output, k.head.end_of_outputs, REGISTER_WORDS, position):
        expected = shapes + position[0]
        length = k.load_own(expected + (HEADER_WORDS - 1)) + HEADER_WORDS
        is_same = k.same_words(k.frame + register + TensorField.BYTES, expected + 1, length - 1)
        k.require(is_same, Status.OTHER_SHAPES)
        position[0] += length


class _Handlers:
    """Each handler returns the position of the instruction to run next."""

    def __init__(self, k: DriverBuilder, position: Scalar) -> None:
        self.k = k
        self._first, self._operands = position + 1, k.instructions + position + 1
        self.handlers: dict[Opcode, Callable[[], Index]] = {
            Opcode.CALL: self._call,
            Opcode.MOVE: self._move,
            Opcode.KEEP_FIXED: self._keep_fixed,
            Opcode.JUMP_UNLESS: self._jump_unless,
            Opcode.BEGIN_TRIP: self._begin_trip,
            Opcode.END_TRIP: self._end_trip,
            Opcode.APPEND: self._append,
            Opcode.COPY: self._copy,
            Opcode.JUMP: lambda: self._operand(0),
            Opcode.JUMP_IF_ROWS: self._jump_if_rows,
            Opcode.DECLARE: self._declare,
            Opcode.DRAW: self._draw,
        }

    def _operand(self, number: int) -> Scalar:
        return self.k.load_own(self._operands + number)

    def _tensor(self, number: int) -> Pointer:
        return self.k.register(self._operands + number)

    def _element(self, number: int, bits: int) -> Pointer:
        """The address of an operand's element. The driver stops unless there is exactly one."""
        k, tensor = self.k, self._tensor(number)
        k.require(k.load_own(tensor + TensorField.BYTES).equals(bits // 8), Status.NOT_SINGLE)
        return k.follow(tensor + TensorField.DATA, f"i{bits}")

    def _call(self) -> Index:
        return PlanCall(self.k, self._operands).emit(self._first)

    def _move(self) -> Index:
        tensors.move(self.k, self._tensor(0), self._tensor(1))
        return self._first + 2

    def _keep_fixed(self) -> Index:
        tensors.keep_fixed(self.k, self._tensor(0), self._tensor(1))
        return self._first + 2

    def _copy(self) -> Index:
        tensors.copy(self.k, self._operand(0), self._tensor(1))
        return self._first + 2

    def _append(self) -> Index:
        tensors.append(self.k, self._operand(0), self._tensor(1), self._operand(2))
        return self._first + 3

    def _declare(self) -> Index:
        k, tensor = self.k, self._tensor(0)
        length = k.take_header(tensor, self._operands + 1)
        data = k.reserve(self._operand(0), k.load_own(tensor + TensorField.BYTES))
        k.store_own(k.scalar(0).resized("i64"), data.to("i64"))
        return self._first + 1 + length

    def _draw(self) -> Index:
        """Calls that overlap get different counts. A 32-bit target counts in the lower half only."""
        k, generator = self.k, self.k.follow(self.k.frame + FrameField.GENERATOR, "i64")
        output = k.follow(self._tensor(0) + TensorField.DATA, "i64")
        k.store_own(k.load_own(generator), output)
        k.store_own(k.add_release(k.scalar(1), (generator + 1).to(k.word)).resized("i64"), output + 1)
        return self._first + 1

    def _jump_unless(self) -> Index:
        k = self.k
        return k.select(k.load_own(self._element(0, 8)).equals(0), self._operand(1), self._first + 2)

    def _jump_if_rows(self) -> Index:
        k = self.k
        return k.select(
            k.load_own(self._tensor(0) + TensorField.EXTENTS) > 0, self._operand(1), self._first + 2
        )

    def _begin_trip(self) -> Index:
        """Nothing can interrupt a native call, so the limit on trips is all that ends an endless loop."""
        k, following = self.k, [self._first + 3]
        with k.when(self._operand(1) > 0, following):
            is_over = k.load_own(self._element(0, 64)) >= k.load_own(self._element(1, 64))
            following[0] = k.select(is_over, self._operand(2), following[0])
        with k.when(following[0].equals(self._first + 3)):
            trips = k.load_own(k.frame + FrameField.TRIPS)
            k.require(trips < k.head.most_trips, Status.TOO_MANY_TRIPS)
            k.put(k.frame + FrameField.TRIPS, trips + 1)
        return following[0]

    def _end_trip(self) -> Index:
        counter = self.k.follow(self._tensor(0) + TensorField.DATA, "i64")
        self.k.store_own(self.k.load_own(counter) + 1, counter)
        return self._operand(1)
