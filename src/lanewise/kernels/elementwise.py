"""An expression over strided tensors. With the identity it is every copy and every layout conversion."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Scalar
from lanewise.graph.expression import IDENTITY, Expression
from lanewise.graph.node import INT32
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.support.strided import Access, KnownExtent, Nest, NestArgument, Strided, StridedArgument


class ElementwiseArguments(NamedTuple, Generic[Word]):
    nest: NestArgument[Word]
    output: StridedArgument[Word]
    inputs: tuple[StridedArgument[Word], ...]
    tables: tuple[Address[Word], ...]  # for a lookup: the input's index for each of the output's


@dataclass(frozen=True, kw_only=True)
class Elementwise(Kernel):
    """The last axis fills vectors. With `tile_rows` above one, the axis before it makes square tiles, and an
    operand that is contiguous along that axis is transposed in registers.
    """

    Arguments = ElementwiseArguments

    expression: Expression
    output: Access
    inputs: tuple[Access, ...]
    rank: int
    columns: KnownExtent
    rows: KnownExtent
    tile_rows: int
    lookup: int | None  # an axis along which the first input is indexed through a table
    middle: bool  # the third axis from the end is walked inside each run of `tile_rows`

    @property
    def label(self) -> str:
        if self.lookup is not None:
            return "gather"
        if any(access.row_stride == 1 for access in (self.output, *self.inputs)):
            return "transpose"
        return "copy" if self.expression == IDENTITY else "elementwise"

    def lengths(self) -> Mapping[str, int]:
        tables = int(self.lookup is not None)
        return {"extents": self.rank, "strides": self.rank, "inputs": len(self.inputs), "tables": tables}

    def emit(self, k: KernelBuilder, own: ElementwiseArguments[Scalar]) -> None:
        nest, output = Nest(k, own.nest), Strided(k, self.output, own.output)
        inputs = [Strided(k, *pair) for pair in zip(self.inputs, own.inputs, strict=True)]
        tables = [k.pointer(table, INT32) for table in own.tables]
        for place, rows, count in self._tiles(nest):
            input_place = place.copy()
            if self.lookup is not None:
                input_place[self.lookup] = k.load_integer(tables[0] + place[self.lookup]).resized(k.word)
            tiles = [input.load_tile(input.at(input_place), rows, count) for input in inputs]
            results = [
                k.apply(self.expression, [tile[i] for tile in tiles], self.output.dtype) for i in range(rows)
            ]
            output.store_tile(results, output.at(place), count)

    def _tiles(self, nest: Nest) -> Iterator[tuple[list[Index], int, int]]:
        """Each tile's corner, rows and columns."""
        row_axis = self.rank - 2
        moves = self.tile_rows == 1 and not self.expression.operands  # too little work to hide a loop
        unroll = 4 if moves and all(a.lane_stride == 1 for a in (self.output, *self.inputs)) else 1
        for outer in nest.places(range(row_axis - self.middle)):
            for row, rows in nest.overlapping_pieces(row_axis, self.rows, self.tile_rows):
                for middle in nest.places(range(row_axis - self.middle, row_axis)):
                    for column, count in nest.pieces(row_axis + 1, self.columns, nest.k.lanes, unroll=unroll):
                        yield [*outer, *middle, row, column], rows, count
