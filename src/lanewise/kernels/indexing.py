"""Every gather and scatter: a loop nest in which one operand's address also follows from indices."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Generic, NamedTuple

from lanewise.codegen.values import Flag, Index, Scalar
from lanewise.graph.expression import Expression
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.support.faults import report_unless
from lanewise.kernels.support.strided import Access, KnownExtent, Nest, NestArgument, Strided, StridedArgument


class IndexArgument(NamedTuple, Generic[Word]):
    tensor: StridedArgument[Word]
    extent: Word  # of the data's axis that it indexes
    stride: Word  # of that axis


class IndexedArguments(NamedTuple, Generic[Word]):
    nest: NestArgument[Word]
    values: StridedArgument[Word]  # a gather's output, or a scatter's updates
    data: StridedArgument[Word]
    indices: tuple[IndexArgument[Word], ...]
    fault: Address[Word]


@dataclass(frozen=True, kw_only=True)
class Indexed(Kernel):
    """If the indices do not change along the last axis, whole vectors move. Otherwise single elements do."""

    Arguments = IndexedArguments

    values: Access
    data: Access
    indices: tuple[Access, ...]
    rank: int
    columns: KnownExtent | None  # None for single elements
    wraps: bool
    update: Expression | None  # of a scatter: a formula of the update and the element that it lands on

    @property
    def label(self) -> str:
        return "gather" if self.update is None else "scatter"

    def lengths(self) -> Mapping[str, int]:
        return {"extents": self.rank, "strides": self.rank, "indices": len(self.indices)}

    def emit(self, k: KernelBuilder, own: IndexedArguments[Scalar]) -> None:
        nest = Nest(k, own.nest)
        values, data = Strided(k, self.values, own.values), Strided(k, self.data, own.data)
        for place, offset, count in self._pieces(k, nest, own):
            here, there = values.at(place), data.at(place) + offset
            if self.update is None:
                values.store(data.load(there, count), here, count)
            else:
                operands = [values.load(here, count), data.load(there, count)]
                data.store(k.apply(self.update, operands, self.data.dtype), there, count)

    def _pieces(
        self, k: KernelBuilder, nest: Nest, own: IndexedArguments[Scalar]
    ) -> Iterator[tuple[list[Index], Index, int]]:
        """Each piece whose indices are in range: its place, their offset in the data, and its length."""
        tensors = [Strided(k, a, index.tensor) for a, index in zip(self.indices, own.indices, strict=True)]
        if self.columns is None:
            for place in nest.places(range(self.rank)):
                for offset in self._offset(k, own, tensors, place):
                    yield place, offset, 1
            return
        for outer in nest.places(range(self.rank - 1)):
            for offset in self._offset(k, own, tensors, [*outer, 0]):
                for column, count in nest.pieces(self.rank - 1, self.columns, k.lanes):
                    yield [*outer, column], offset, count

    def _offset(
        self, k: KernelBuilder, own: IndexedArguments[Scalar], tensors: Sequence[Strided], place: list[Index]
    ) -> Iterator[Index]:
        """A branch that is taken if all the indices at this place are in range."""
        offset: Index = 0
        checks = []
        for tensor, index in zip(tensors, own.indices, strict=True):
            given, extent = k.load_integer(tensor.at(place)).signed("i64"), index.extent.signed("i64")
            position = k.select(given < 0, given + extent, given) if self.wraps else given
            checks.append(position.within(extent))
            report_unless(k, checks[-1], own.fault, given, extent)
            offset += position.resized(k.word) * index.stride
        with k.when(reduce(Flag.__and__, checks)) if checks else nullcontext():
            yield offset
