"""Python's side of a frame, which executable/frame.py describes. Only a call that stops needs it."""

import ctypes
from collections.abc import Sequence

import numpy as np

from lanewise.executable.assembler import Assembly
from lanewise.executable.frame import (
    CONSTANT_BIT,
    ChoiceField,
    FrameField,
    SiteField,
    TensorField,
    extent_bit,
    header_of,
)
from lanewise.executable.model import Template
from lanewise.graph.node import INT64, Array, DType
from lanewise.program.known import KnownTensor
from lanewise.runtime.linked_code import load_code
from lanewise.runtime.memory import DATA_OFFSET, address_of, as_argument, new_array


def words_at(address: int, count: int) -> list[int]:
    return list((ctypes.c_ssize_t * count).from_address(address))


class LoadedTemplate:
    """A template with its code in memory. `address` is that of its `ChoiceField` record."""

    def __init__(self, template: Template) -> None:
        addresses = load_code(template.code)
        self.template, self.serve = template, addresses[template.serve] if template.serve else 0
        self.kernels = np.array([addresses[symbol] for symbol in template.kernels], np.intp)
        self._constants = np.array([*map(address_of, template.constants)], np.intp)
        self._record = record = np.zeros(len(ChoiceField), np.intp)
        record[ChoiceField.TEMPLATE] = address_of(template.words)
        record[ChoiceField.EVALUATE] = addresses[template.evaluate] if template.evaluate else 0
        record[ChoiceField.KERNELS] = address_of(self.kernels)
        record[ChoiceField.CONSTANTS] = address_of(self._constants)
        self.address = address_of(record)


class CallSite:
    """The templates of one subgraph as a frame has them. It keeps alive all that the frame points to."""

    def __init__(self, record: Array, templates: tuple[LoadedTemplate, ...]) -> None:
        self._record, self._by_address = record, {loaded.address: loaded for loaded in templates}
        self._choices = np.array(list(self._by_address), np.intp)
        self.room = np.empty(max([loaded.template.room_words for loaded in templates], default=0), np.int64)

    def publish(self) -> None:
        """The count comes last, so the record is sound wherever Ctrl-C strikes."""
        record = self._record
        record[SiteField.CHOICES], record[SiteField.ROOM] = address_of(self._choices), address_of(self.room)
        record[SiteField.COUNT] = len(self._choices)

    @property
    def last_used(self) -> LoadedTemplate:
        return self._by_address[self._choices.item(0)]

    @property
    def by_last_use(self) -> list[LoadedTemplate]:
        return [self._by_address[address] for address in self._choices.data]

    @property
    def plan_address(self) -> int:
        return int(self._record[SiteField.PLAN])


class CallFrame:
    def __init__(self, assembly: Assembly, instructions: Array, walk: int) -> None:
        self._site_offsets = assembly.sites
        self._memory = np.zeros(assembly.frame_words, np.intp)
        self.words = self._memory.data  # which is quicker to read and write
        self.words[FrameField.INSTRUCTIONS], self.words[FrameField.WALK] = address_of(instructions), walk
        self.words[FrameField.DATA_OFFSET] = DATA_OFFSET
        self.argument = as_argument(address_of(self._memory))
        self.sites: dict[int, CallSite] = {}

    def install(self, subgraph: int, templates: tuple[LoadedTemplate, ...]) -> None:
        record = self._memory[self._site_offsets[subgraph] :][: len(SiteField)]
        record[:] = 0
        site = self.sites[subgraph] = CallSite(record, templates)
        site.publish()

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
        self._memory[register + TensorField.FIXED :][: len(header)] = header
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
