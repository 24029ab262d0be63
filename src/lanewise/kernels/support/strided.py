"""Access to tensors of any rank and any strides, for the kernels that are plain loop nests."""

from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple

from lanewise.codegen.builder import Carried
from lanewise.codegen.transpose import load_transposed, transpose
from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.node import DType
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import KernelBuilder
from lanewise.shapes.sizes import Dim, Size

FEW_CHANNELS = 4  # up to this many interleaved channels take a few shuffles, not a whole transpose


class Access(NamedTuple):
    """What the code assumes of an operand. A stride of None is read from the record."""

    dtype: DType
    lane_stride: int | None  # along the axis that fills vectors
    row_stride: int | None = None  # along a tile's other axis
    spare: int = 0  # zeros to store after each run of adjacent elements


class KnownExtent(NamedTuple):
    """What the code assumes of an axis that it walks in pieces: so little that many extents share it."""

    one_piece: int = 0  # the extent, if a single piece covers it
    remainder: int | None = None  # after the whole pieces

    @classmethod
    def of(cls, extent: Dim, size: int) -> "KnownExtent":
        if isinstance(extent, Size):
            return UNKNOWN
        return cls(one_piece=extent) if 0 < extent <= size else cls(remainder=extent % size)


UNKNOWN = KnownExtent()


class StridedArgument(NamedTuple, Generic[Word]):
    address: Address[Word]
    strides: tuple[Word, ...]  # in elements, along each axis of the nest


class NestArgument(NamedTuple, Generic[Word]):
    """Unless `image` is 0, a call does only index `image - 1` of `image_axis`, and likewise for `group`."""

    split: Word  # the axis of which a call does only `first` to `last`
    image_axis: Word
    group_axis: Word
    extents: tuple[Word, ...]


class Strided:
    """An operand of a nest."""

    def __init__(self, k: KernelBuilder, access: Access, place: StridedArgument[Scalar]) -> None:
        self.k, self.access = k, access
        self.origin = k.pointer(place.address, access.dtype)
        self.strides: list[Index] = list(place.strides)
        for axis, stride in ((-1, access.lane_stride), (-2, access.row_stride)):
            if stride is not None:
                self.strides[axis] = stride

    def at(self, place: Sequence[Index]) -> Pointer:
        pointer = self.origin
        for index, stride in zip(place, self.strides, strict=True):
            pointer += index * stride
        return pointer

    def load(self, pointer: Pointer, count: int) -> Vector:
        k, dtype, stride = self.k, self.access.dtype, self.access.lane_stride
        if stride == 0 or count == 1:
            return k.broadcast(pointer, dtype)
        if stride == 1:
            return k.load_constant(pointer, count, dtype)
        return k.gather([pointer + lane * self.strides[-1] for lane in range(count)], dtype)

    def store(self, value: Vector, pointer: Pointer, count: int) -> None:
        if self.access.lane_stride == 1:
            self._store_runs(value, pointer, [range(count)])
        else:
            for lane in range(count):
                self._store_runs(value, pointer + lane * self.strides[-1], [[lane]])

    def _store_runs(self, value: Vector, pointer: Pointer, runs: Sequence[Sequence[int]]) -> None:
        """These lanes, end to end, with the spare zeros after each run."""
        picks = [lane for run in runs for lane in (*run, *[value.lanes] * self.access.spare)]
        if picks != list(range(value.lanes)):
            value = value.shuffle(picks, value.like(0))
        self.k.store(value, pointer)

    def _across(self, rows: int, count: int) -> bool:
        """Whether a tile lies in memory column by column."""
        _, lane_stride, row_stride, spare = self.access
        return row_stride == 1 and lane_stride not in (0, 1) and (min(rows, count) > 1 or spare > 0)

    def _row(self, tile: Pointer, row: int) -> Pointer:
        return tile + row * self.strides[-2]

    def load_tile(self, pointer: Pointer, rows: int, count: int) -> list[Vector]:
        k, dtype = self.k, self.access.dtype
        if not self._across(rows, count):
            return [self.load(self._row(pointer, row), count) for row in range(rows)]
        if self.access.lane_stride == rows < FEW_CHANNELS:  # pixels of a few interleaved channels
            run = k.load_run(pointer, rows * count, dtype)
            return [run.shuffle(range(row, rows * count, rows)).resized(k.lanes) for row in range(rows)]
        return load_transposed(k, [pointer + i * self.strides[-1] for i in range(count)], rows, dtype)

    def store_tile(self, values: Sequence[Vector], pointer: Pointer, count: int) -> None:
        k, rows = self.k, len(values)
        if self._across(rows, count) and self.access.lane_stride == rows + self.access.spare <= FEW_CHANNELS:
            pixels = [range(lane, rows * k.lanes, k.lanes) for lane in range(count)]
            self._store_runs(k.join(values), pointer, pixels)
        elif not self._across(rows, count):
            for row, value in enumerate(values):
                self.store(value, self._row(pointer, row), count)
        else:
            for lane, column in enumerate(transpose(values)[:count]):
                self._store_runs(column, pointer + lane * self.strides[-1], [range(rows)])


class Nest:
    """The loops of one call."""

    def __init__(self, k: KernelBuilder, nest: NestArgument[Scalar]) -> None:
        self.k = k
        edges: list[Index] = []
        for axis, extent in enumerate(nest.extents):
            is_split = nest.split.equals(axis)
            edges += k.select(is_split, k.first, 0), k.select(is_split, k.last, extent)
        with k.when(k.image > 0, edges):  # a branch, as the small sweeps that would notice never take it
            for part, chosen in (
                (k.image, nest.image_axis),
                (k.group, k.select(k.group > 0, nest.group_axis, -1)),
            ):
                for axis in range(len(nest.extents)):
                    start, stop = edges[2 * axis : 2 * axis + 2]
                    here = chosen.equals(axis)
                    edges[2 * axis : 2 * axis + 2] = (
                        k.select(here, part - 1, start),
                        k.select(here, part, stop),
                    )
        self.bounds = list(zip(edges[::2], edges[1::2], strict=True))

    def places(self, axes: Sequence[int], carry: Carried | None = None) -> Iterator[list[Index]]:
        if not axes:
            yield []
            return
        for index in self.k.range(*self.bounds[axes[0]], carry=carry, nonempty=True):
            for rest in self.places(axes[1:], carry):
                yield [index, *rest]

    def pieces(
        self, axis: int, known: KnownExtent, size: int, carry: Carried | None = None, unroll: int = 1
    ) -> Iterator[tuple[Index, int]]:
        """Where each piece starts, and its length. An unknown remainder goes element by element."""
        if known.one_piece:
            yield 0, known.one_piece
            return
        start, stop = self.bounds[axis]
        whole = start + (stop - start) // size * size
        if unroll > 1:
            first, start = start, start + (stop - start) // (size * unroll) * (size * unroll)
            for index in self.k.range(first, start, size * unroll, carry):
                yield from [(index + i * size, size) for i in range(unroll)]
        for index in self.k.range(start, whole, size, carry):
            yield index, size
        if known.remainder:
            with self.k.when(self.k.scalar(whole) < stop, carry):
                yield whole, known.remainder
        elif known.remainder is None and size > 1:
            for index in self.k.range(whole, stop, 1, carry):
                yield index, 1

    def overlapping_pieces(self, axis: int, known: KnownExtent, size: int) -> Iterator[tuple[Index, int]]:
        """`pieces` for work that may be done twice: the last of an unknown extent shifts back to be whole."""
        if known != UNKNOWN or size == 1:
            yield from self.pieces(axis, known, size)
            return
        k, (start, stop) = self.k, self.bounds[axis]
        too_short = k.scalar(stop) < size
        for index in k.range(start, k.select(too_short, start, stop), size):
            yield k.min(index, stop - size), size
        for index in k.range(start, k.select(too_short, stop, start)):
            yield index, 1
