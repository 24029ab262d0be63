"""Nearest and bilinear resizing, by tables of coordinates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.expression import Expression
from lanewise.graph.node import FLOAT, INT32
from lanewise.graph.operators.spatial import Resample
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.support.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.support.strided import Access, Nest, NestArgument, Strided, StridedArgument
from lanewise.kernels.support.tiles import Spot, Tiling, spots

_ENTRY, _SHARE = Resample.ENTRY, 2  # in 32-bit values
_TILE = 4  # pixels that share the look-up of their rows
_STRIP = 448  # columns; two rows of floats and the rest of the stack frame stay within a page
PLANE_AXES = 3  # images, blocks of channels, and channels


def _sides(k: KernelBuilder, entry: Pointer, linear: bool) -> list[Scalar]:
    return [k.load_integer(entry + side).resized(k.word) for side in range(1 + linear)]


def _quick_blend(sides: Sequence[Vector], share: Vector) -> Vector:
    """An infinity can cancel itself, and give NaN."""
    if len(sides) == 1:
        return sides[0]
    first, second = (side.converted(FLOAT) for side in sides)
    return (second - first).multiply_add(share, first)


def _blend(sides: Sequence[Vector], share: Vector) -> Vector:
    blend = _quick_blend(sides, share)
    if len(sides) == 1 or sides[0].dtype != FLOAT:
        return blend
    return blend.replaced(blend.compare("uno", blend), sides[0] + sides[1])


class ResamplingArguments(NamedTuple, Generic[Word]):
    rows: Address[Word]  # each a `coordinate_table`
    columns: Address[Word]


@dataclass(frozen=True)
class Resampling(ImageKernel):
    """Channels fill the vectors."""

    Arguments = ResamplingArguments

    linear: bool
    input: Layout
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return "resize linear" if self.linear else "resize nearest"

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: ResamplingArguments[Scalar]) -> None:
        rows, columns = k.pointer(own.rows, INT32), k.pointer(own.columns, INT32)

        def compute(spot: Spot, blend: Callable[[Sequence[Vector], Vector], Vector]) -> list[Vector]:
            row = rows + spot.y * _ENTRY
            lines = [input.at(i, 0, spot.vector) for i in _sides(k, row, self.linear)]
            results = []
            for column in [columns + spot.x * _ENTRY + i * _ENTRY for i in range(spot.size)]:
                offsets = [j * input.pixel_stride for j in _sides(k, column, self.linear)]
                pairs = [[input.load(line + offset, spot.lanes) for offset in offsets] for line in lines]
                stretched = [blend(pair, k.broadcast(column + _SHARE)) for pair in pairs]
                results.append(blend(stretched, k.broadcast(row + _SHARE)))
            output.store(results, spot.y, spot.x, spot.vector, spot.lanes)
            return results

        for spot in spots(output, Tiling(_TILE, _TILE)):
            results = compute(spot, _quick_blend)
            if self.linear and self.input.dtype == FLOAT:  # a whole tile has no registers for the full blend
                total = reduce(Vector.__add__, results).frozen()
                with k.when(k.any(total.compare("uno", total))):
                    for x in k.range(spot.x, spot.x + spot.size, nonempty=True):
                        compute(spot._replace(x=x, size=1), _blend)


class PlaneResamplingArguments(NamedTuple, Generic[Word]):
    nest: NestArgument[Word]  # `PLANE_AXES`, then the output's rows and columns
    output: StridedArgument[Word]
    input: StridedArgument[Word]
    operands: tuple[StridedArgument[Word], ...]
    tables: ResamplingArguments[Word]


@dataclass(frozen=True, kw_only=True)
class PlaneResampling(Kernel):
    """Columns fill the vectors, so no lane is idle however few the channels are.

    The input rows on either side are first stretched into lines, which serve every output row between them.
    """

    Arguments = PlaneResamplingArguments

    linear: bool
    expression: Expression  # of the result and the operands
    output: Access
    input: Access
    operands: tuple[Access, ...]

    @property
    def label(self) -> str:
        return "resize planes linear" if self.linear else "resize planes nearest"

    def lengths(self) -> Mapping[str, int]:
        return {"extents": PLANE_AXES + 2, "strides": PLANE_AXES + 2, "operands": len(self.operands)}

    def emit(self, k: KernelBuilder, own: PlaneResamplingArguments[Scalar]) -> None:
        nest, width = Nest(k, own.nest), own.nest.extents[-1]
        output, input = Strided(k, self.output, own.output), Strided(k, self.input, own.input)
        operands = [Strided(k, *pair) for pair in zip(self.operands, own.operands, strict=True)]
        rows, columns = k.pointer(own.tables.rows, INT32), k.pointer(own.tables.columns, INT32)
        dtype, tiling = self.output.dtype, Tiling(k.lanes, k.lanes)
        line_type = FLOAT if self.linear else self.input.dtype
        memory = k.local(2 * _STRIP, line_type)
        for plane in nest.places(range(PLANE_AXES)):
            for left in k.range(0, width, _STRIP):
                strip, held = k.min(width - left, _STRIP), [k.scalar(-1), k.scalar(-1)]
                for (y,) in nest.places([PLANE_AXES], carry=held):
                    sides = _sides(k, rows + y * _ENTRY, self.linear)
                    with k.when((sides[0] < held[0]) | (sides[-1] > held[1]), carry=held):
                        for x, count in tiling.walk(k, strip):
                            entries = [columns + (left + x) * _ENTRY + i * _ENTRY for i in range(count)]
                            for i, row in enumerate(sides):
                                stretched = self._stretched(input, [*plane, row], entries)
                                k.store(stretched, memory + x + i * _STRIP, count)
                        held[:] = sides[0], sides[-1]

                    lines = [memory + (row - held[0]) * _STRIP for row in sides]
                    share = k.broadcast(rows + y * _ENTRY + _SHARE)
                    for x, count in tiling.walk(k, strip):
                        place = [*plane, y, left + x]
                        values = [_blend([k.load(line + x, line_type) for line in lines], share)]
                        values += [operand.load(operand.at(place), count) for operand in operands]
                        output.store(k.apply(self.expression, values, dtype), output.at(place), count)

    def _stretched(self, input: Strided, row: Sequence[Index], entries: Sequence[Pointer]) -> Vector:
        """The input's row at the columns of these entries."""
        k = input.k
        sides = zip(*[_sides(k, entry, self.linear) for entry in entries], strict=True)
        pixels = [k.gather([input.at([*row, x]) for x in side], self.input.dtype) for side in sides]
        return _blend(pixels, k.gather([entry + _SHARE for entry in entries], FLOAT))
