"""Python's side of a frame, which executable/frame.py describes. Only a call that stops needs it."""

import ctypes
from collections.abc import Sequence

from lanewise.executable.frame import (
    CONSTANT_BIT,
    FrameField,
    TensorField,
    extent_bit,
    header_of,
)
from lanewise.graph.node import INT64, Array, DType
from lanewise.program.known import KnownTensor
from lanewise.runtime.memory import DATA_OFFSET, address_of, as_argument, new_array


def words_at(address: int, count: int) -> list[int]:
    return list((ctypes.c_ssize_t * count).from_address(address))


class CallFrame:
    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self.words = memory.data  # which is quicker to read and write
        self.words[FrameField.DATA_OFFSET] = DATA_OFFSET
        self.argument = as_argument(address_of(memory))

    def watch(self, how: int, steps: range) -> None:
        words = self.words
        words[FrameField.FIRST_STEP], words[FrameField.END_STEP] = steps.start, steps.stop
        words[FrameField.WATCH] = how

    def shape(self, register: int) -> tuple[int, ...]:
        first = register + TensorField.EXTENTS
        return tuple(self.words[first : first + self.words[register + TensorField.RANK]].tolist())

    def address(self, register: int) -> int:
        return self.words[register + TensorField.DATA]

    def array(self, register: int, dtype: DType) -> Array:
        """A copy. Objects come as their handles."""
        array = new_array(self.shape(register), INT64 if dtype.hasobject else dtype)
        assert array.nbytes == self.words[register + TensorField.BYTES]
        ctypes.memmove(address_of(array), self.address(register), array.nbytes)
        return array

    def overwrite(self, register: int, array: Array) -> None:
        assert (array.shape, array.nbytes) == (self.shape(register), self.words[register + TensorField.BYTES])
        ctypes.memmove(self.address(register), address_of(array), array.nbytes)

    def known(self, register: int, dtype: DType) -> KnownTensor:
        """What is known of a register's tensor, apart from its value."""
        shape, bits = self.shape(register), self.words[register + TensorField.FIXED]
        fixed = tuple([bool(bits & extent_bit(axis)) for axis in range(len(shape))])
        return KnownTensor(shape, dtype, fixed, is_constant=bool(bits & CONSTANT_BIT))

    def lend(self, register: int, array: Array) -> None:
        """Points a register at an array, for the next instruction. The caller keeps the array alive."""
        header = header_of(array.shape, array.dtype)
        self.memory[register + TensorField.FIXED :][: len(header)] = header
        self.words[register + TensorField.DATA] = address_of(array)

    def give_buffer(self, register: int, array: Array) -> None:
        self.words[register + TensorField.BUFFER] = address_of(array)
        self.words[register + TensorField.CAPACITY] = array.nbytes

    def numbers_in(self, registers: Sequence[int]) -> set[int]:
        """Every int64 that these may hold, whether they are alive or not."""
        found: set[int] = set()
        for register in registers:
            size = min(self.words[register + TensorField.BYTES], self.words[register + TensorField.CAPACITY])
            if size > 0:
                found.update(words_at(self.words[register + TensorField.BUFFER], size // 8))
        return found
