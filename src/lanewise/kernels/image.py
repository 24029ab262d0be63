"""How kernels that work on images address them, and write their results.

The record of such a kernel is its `Extents`, the target, the epilogue's operands, then the kernel's own
images. `first` and `last` are rows of the target.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.codegen.vector_math import evaluate
from lanewise.graph.expression import IDENTITY, Expression
from lanewise.kernels.kernel import Kernel, KernelBuilder

Word = TypeVar("Word", int, Scalar)  # an int while planning, a run-time value in the kernel


class Layout(NamedTuple):
    """What a kernel's code assumes of an image."""

    block: int  # channels that lie side by side; 0 if one value stands for all channels
    pixel_stride: int | None  # None if it is read from the record


class Strides(NamedTuple, Generic[Word]):
    image: Word
    group: Word
    block: Word
    row: Word
    pixel: Word


class Extents(NamedTuple, Generic[Word]):
    width: Word
    channels: Word  # of all groups together
    group_channels: Word
    flat: Word  # 1 if each row follows on from the one above in every image, so that tiles may span rows
    source_height: Word
    source_width: Word
    top: Word  # padding; negative to skip pixels
    left: Word


class Image:
    """The channels of this call's group, in this call's image."""

    def __init__(self, k: KernelBuilder, layout: Layout, shift: Index = 0) -> None:
        self.k, self.layout = k, layout
        address = k.next_address()
        self.strides: Strides[Scalar] = k.next_words(Strides)
        self.origin: Pointer = address + (k.image * self.strides.image + k.group * self.strides.group + shift)
        self.pixel_stride: Index = self.strides.pixel if layout.pixel_stride is None else layout.pixel_stride

    def at(self, y: Index, x: Index, vector: Index = 0) -> Pointer:
        """`vector` counts channels in whole vectors."""
        pointer = self.origin
        if self.layout.block:
            per_block = max(self.layout.block // self.k.lanes, 1)
            pointer = pointer + vector // per_block * self.strides.block + vector % per_block * self.k.lanes
        return pointer + y * self.strides.row + x * self.pixel_stride

    def load(self, pointer: Pointer, count: int) -> Vector:
        return self.k.load(pointer, count) if self.layout.block else self.k.broadcast(pointer)


@dataclass(frozen=True)
class Epilogue:
    """What happens to each result on its way to memory. Argument 0 of the expression is the result."""

    target: Layout
    expression: Expression = IDENTITY
    operands: tuple[Layout, ...] = ()
    tail: int = 0  # channels in a last, partial vector that must not be accessed whole


class ImageKernel(Kernel):
    epilogue: Epilogue


class Output:
    """The target of a kernel, and the part of it that this call computes."""

    def __init__(self, k: KernelBuilder, epilogue: Epilogue) -> None:
        self.k, self.epilogue = k, epilogue
        extents: Extents[Scalar] = k.next_words(Extents)
        self.extents = extents
        self.target = Image(k, epilogue.target, k.target_shift)
        self.operands = [Image(k, layout) for layout in epilogue.operands]
        remaining = extents.channels - k.group * extents.group_channels
        self.channels = k.scalar(k.min(extents.group_channels, remaining))

    def rows(self) -> Iterator[tuple[Index, Index]]:
        """Each row and its width. Flat rows count as one."""
        k, flat, width = self.k, self.extents.flat > 0, self.extents.width
        run = k.select(flat, (k.last - k.first) * width, width)
        for y in k.range(k.first, k.select(flat, k.first + 1, k.last), nonempty=True):
            yield y, run

    def panels(self, vectors: int = 1, rest: int | None = None) -> Iterator[tuple[Index, list[int]]]:
        """Runs of `vectors` vectors, then one of `rest` channels: the first vector, and the lanes of each."""
        k, rest = self.k, self.epilogue.tail if rest is None else rest
        whole = self.channels // (vectors * k.lanes) * vectors
        for first in k.range(0, whole, vectors):
            yield first, [k.lanes] * vectors
        for _ in k.when(self.channels > whole * k.lanes) if rest else ():
            yield whole, [min(k.lanes, rest - done) for done in range(0, rest, k.lanes)]

    def store(self, values: Sequence[Vector], y: Index, x: Index, vector: Index, count: int) -> None:
        """One vector of channels, of which `count` are real, at pixels `x` onwards."""
        for i, value in enumerate(values):
            operands = [o.load(o.at(y, x, vector) + i * o.pixel_stride, count) for o in self.operands]
            result = evaluate(self.epilogue.expression, [value, *operands], self.k.target)
            self.k.store(result, self.target.at(y, x, vector) + i * self.target.pixel_stride, count)
