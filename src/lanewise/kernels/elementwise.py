"""An expression over strided tensors. With the identity it is every copy and every layout conversion."""

from collections.abc import Iterator
from dataclasses import dataclass

from lanewise.codegen.values import Index
from lanewise.codegen.vector_math import evaluate
from lanewise.graph.expression import IDENTITY, Expression
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.strided import Access, Nest, Strided


@dataclass(frozen=True)
class Elementwise(Kernel):
    """The last axis fills vectors. With `tile_rows` above one, the axis before it makes square tiles, and an
    operand that is contiguous along that axis is transposed in registers.

    The record is the nest, the target, the sources and, for a lookup, the table's address.
    """

    expression: Expression
    target: Access
    sources: tuple[Access, ...]
    rank: int
    columns: int | None  # the last axis's extent, if the code is to know it
    rows: int | None = None
    tile_rows: int = 1
    lookup: int | None = None  # an axis along which the first source is indexed through a table
    middle: bool = False  # the third axis from the end is walked inside each run of `tile_rows`

    @property
    def label(self) -> str:
        if self.lookup is not None:
            return "gather"
        if any(access.row_stride == 1 for access in (self.target, *self.sources)):
            return "transpose"
        return "copy" if self.expression == IDENTITY else "elementwise"

    def emit(self, k: KernelBuilder) -> None:
        nest, target = Nest(k, self.rank), Strided(k, self.target, self.rank)
        sources = [Strided(k, access, self.rank) for access in self.sources]
        table = None if self.lookup is None else k.next_address("i32")
        for place, rows, count in self._tiles(nest):
            source_place = place.copy()
            if table and self.lookup is not None:
                source_place[self.lookup] = k.load_integer(table + place[self.lookup]).resized(k.word)
            tiles = [source.load_tile(source.at(source_place), rows, count) for source in sources]
            results = [
                evaluate(self.expression, [tile[i] for tile in tiles] or [k.splat(0)], k.target)
                for i in range(rows)
            ]
            target.store_tile(results, target.at(place), count)

    def _tiles(self, nest: Nest) -> Iterator[tuple[list[Index], int, int]]:
        """Each tile's corner, rows and columns."""
        row_axis = self.rank - 2
        moves = self.tile_rows == 1 and not self.expression.operands  # too little work to hide a loop
        unroll = 4 if moves and all(a.lane_stride == 1 for a in (self.target, *self.sources)) else 1
        for outer in nest.places(range(row_axis - self.middle)):
            for row, rows in nest.overlapping_pieces(row_axis, self.rows, self.tile_rows):
                for middle in nest.places(range(row_axis - self.middle, row_axis)):
                    for column, count in nest.pieces(row_axis + 1, self.columns, nest.k.lanes, unroll=unroll):
                        yield [*outer, *middle, row, column], rows, count
