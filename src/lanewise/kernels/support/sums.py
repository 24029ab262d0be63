"""What a convolution's sums start from: the bias and, for codes in bytes, the share of their zero point."""

from typing import NamedTuple

from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.node import FLOAT, DType
from lanewise.kernels.arguments import Address
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.image import Layout
from lanewise.kernels.support.tiles import Tile


class PanelHeader(NamedTuple):
    """The rows before a panel's weights, in this order. Each has a value for every output channel."""

    bias: bool = True
    steps: bool = False  # the real value of a weight of 1, if the weights are scaled floats
    cross_terms: int = 0  # negated, one for each tap, if the product is crossed
    offsets: bool = False  # what was taken off the weights to make them fit their type
    # Totals of the weights. Rows of padding are skipped, so a window that can meet them has the total of
    # the first n filter rows for every n from 0. Any other has only that of the whole filter.
    totals: int = 0

    @property
    def rows(self) -> int:
        return self.bias + self.steps + self.cross_terms + self.offsets + self.totals


class ZeroPoint:
    """The input's zero point, which is also what its padding holds."""

    def __init__(self, k: KernelBuilder, input: Layout, addresses: tuple[Address[Scalar], ...]) -> None:
        """With no address it is 0."""
        self.value = k.broadcast(k.pointer(addresses[0], FLOAT)) if addresses else k.splat(0)
        padding = k.cast(self.value, input.dtype) if addresses else k.splat(0, input.dtype)
        self.padding = k.filled(padding, input.block)


def header_row(k: KernelBuilder, column: Pointer, row: Index, vectors: int, dtype: DType) -> Vector:
    """`column` is the address of one vector of channels in the first row."""
    return k.load_constant(column + row * (vectors * k.lanes), dtype=dtype)


def first_sums(
    header: PanelHeader, column: Pointer, vectors: int, dtype: DType, tile: Tile, zero: ZeroPoint
) -> Vector:
    """The bias, less what the zero point will add to the sums."""
    k = tile.k

    def total(number: Index) -> Vector:
        return header_row(k, column, header.rows - header.totals + number, vectors, dtype)

    bias = header_row(k, column, 0, vectors, dtype) if header.bias else k.splat(0, dtype)
    if not header.totals:
        return bias
    first, last = tile.rows_inside()
    weights = total(0) if header.totals == 1 else total(last) - total(k.min(first, last))
    return bias - k.cast(zero.value, dtype) * weights
