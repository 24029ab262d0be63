"""What all kernels share: a frozen spec, declared arguments, and one calling convention.

    void kernel(word *record, void **bases, void *scratch, word image, word group, word first, word last,
                word input_shift, word output_shift)

The spec holds only what shapes the inner loops. Extents, most strides and all addresses are arguments, which
lie in the record, so one kernel serves many layers and every image size. The other parameters select the
part of the work that this call does.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar

from lanewise.codegen.values import Pointer, Scalar, Vector, element_type
from lanewise.codegen.vector_math import evaluate, in_low_bits
from lanewise.codegen.vectors import VectorBuilder
from lanewise.graph.expression import IDENTITY, Expression
from lanewise.graph.node import FLOAT, INT32, DType
from lanewise.kernels.arguments import Address, NoArguments, Record, flatten, read
from lanewise.targets import Target


class KernelBuilder(VectorBuilder):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._record = self.pointer_parameter()
        self._bases = self.pointer_parameter("ptr")
        self._scratch = self.pointer_parameter("i8")
        self.image, self.group = self.integer_parameter(), self.integer_parameter()
        self.first, self.last = self.integer_parameter(), self.integer_parameter()
        self.input_shift, self.output_shift = self.integer_parameter(), self.integer_parameter()

    def next_word(self) -> Scalar:
        word = self.load_integer(self._record)
        self._record += 1
        return word

    def pointer(self, address: Address[Scalar], dtype: DType) -> Pointer:
        """Base 0 is the scratch of the thread that makes the call."""
        shared = self.load_pointer(self._bases + address.base, "i8")
        base = self.select_pointer(address.base > 0, shared, self._scratch)
        return (base + address.offset).to(element_type(dtype))

    def apply(self, expression: Expression, arguments: Sequence[Vector], dtype: DType) -> Vector:
        """The expression, cast to `dtype`. A mere copy or cast does not go by way of floats."""
        if expression == IDENTITY:
            return self.cast(arguments[0], dtype)
        if expression.has_integers:
            return self.cast(
                evaluate(expression, arguments or [self.splat(0)], self.target, self.cast), dtype
            )
        floats = [self.cast(argument, FLOAT) for argument in arguments] or [self.splat(0)]
        if expression.quantises and dtype.kind in "iu" and dtype.itemsize < FLOAT.itemsize:
            return evaluate(in_low_bits(expression), floats, self.target).bitcast(INT32).converted(dtype)
        return self.cast(evaluate(expression, floats, self.target), dtype)


class Kernel(ABC):
    """Subclasses are frozen dataclasses, and their code is a pure function of their fields and the target."""

    Arguments: ClassVar[Any] = NoArguments
    is_hot: ClassVar[bool] = True

    @abstractmethod
    def emit(self, k: KernelBuilder, *arguments: Any, **named: Any) -> None: ...

    @property
    @abstractmethod
    def label(self) -> str:
        """A few words for profiles."""

    def declarations(self) -> tuple[Any, ...]:
        """What its record holds, in order."""
        return (self.Arguments,)

    def lengths(self) -> Mapping[str, int]:
        """Of the tuples among its arguments, by the names of their fields."""
        return {}

    def emit_from(self, k: KernelBuilder, arguments: Sequence[Any]) -> None:
        self.emit(k, *arguments)

    def ir(self, target: Target, symbol: str) -> str:
        k = KernelBuilder(target)
        self.emit_from(k, [read(declared, self.lengths(), k.next_word) for declared in self.declarations()])
        return k.finish(symbol)

    def encode(self, *arguments: tuple[Any, ...]) -> Record:
        """A record that differs from the declaration would be a wild pointer, so that is checked here."""
        record, declarations = flatten(arguments), self.declarations()
        addresses = [type(entry) is Address for entry in record]
        expected = _addresses(declarations, tuple(self.lengths().items()))
        if tuple(map(type, arguments)) != declarations or addresses != expected:
            raise TypeError(f"{self.label} takes {declarations} with {self.lengths()}, not {arguments}")
        return record


@lru_cache(maxsize=1024)
def _addresses(declarations: tuple[Any, ...], lengths: tuple[tuple[str, int], ...]) -> list[bool]:
    """For each entry of a record, whether it is an address."""
    blank = flatten(tuple([read(declared, dict(lengths), int) for declared in declarations]))
    return [type(entry) is Address for entry in blank]
