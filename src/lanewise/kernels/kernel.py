"""What all kernels share: a frozen spec, and one calling convention.

    void kernel(word *record, void **bases, void *scratch, word image, word group, word first, word last,
                word source_shift, word target_shift)

The spec holds only what shapes the inner loops. Extents, most strides and all addresses are words of the
record, so one kernel serves many layers and every image size. An address is two words: an index into
`bases`, where 0 means the thread's scratch, and a byte offset. The other parameters select the part of the
work that this call does.
"""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

from lanewise.codegen.values import Pointer, Scalar
from lanewise.codegen.vectors import VectorBuilder
from lanewise.targets import Target

Record = TypeVar("Record", bound=tuple[Any, ...])


class KernelBuilder(VectorBuilder):
    """Hands out the words of the record in order."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._record = self.pointer_parameter()
        self._bases = self.pointer_parameter("ptr")
        self._scratch = self.pointer_parameter("i8")
        self.image, self.group = self.integer_parameter(), self.integer_parameter()
        self.first, self.last = self.integer_parameter(), self.integer_parameter()
        self.source_shift, self.target_shift = self.integer_parameter(), self.integer_parameter()

    def next_word(self) -> Scalar:
        self._record += 1
        return self.load_integer(self._record + -1)

    def next_words(self, record: type[Record]) -> Record:
        """A NamedTuple's fields, as lowering wrote them."""
        return record(*[self.next_word() for _ in record._fields])  # type: ignore[attr-defined, arg-type]

    def next_address(self, element: str = "float") -> Pointer:
        index = self.next_word()
        base = self.select_pointer(index > 0, self.load_pointer(self._bases + index, "i8"), self._scratch)
        return (base + self.next_word()).to(element)


class Kernel(ABC):
    """Subclasses are frozen dataclasses, and their code is a pure function of their fields and the target."""

    @abstractmethod
    def emit(self, k: KernelBuilder) -> None: ...

    @property
    @abstractmethod
    def label(self) -> str:
        """A few words for profiles."""

    def ir(self, target: Target, symbol: str) -> str:
        k = KernelBuilder(target)
        self.emit(k)
        return k.finish(symbol)
