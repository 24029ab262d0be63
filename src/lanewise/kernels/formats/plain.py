"""The formats whose factors the product takes just as they are."""

from lanewise.codegen.values import Vector
from lanewise.graph.window import Window
from lanewise.kernels.formats.format import Format
from lanewise.kernels.support.image import ZeroPoint
from lanewise.kernels.support.panels import Header
from lanewise.kernels.support.tiles import Tile


class Float32(Format):
    """Floats, with sums in float32."""


class CentredInt16(Format):
    """8-bit quantised values less their zero points, stored as int16. The sums are exact."""


class RunTimeMatrix(Format):
    """Either of those, where the weights are a tensor of the graph. Its panels have no header."""

    def header_rows(self, window: Window) -> int:
        return 0

    def first_sum(self, header: Header, vector: int, tile: Tile, zero: ZeroPoint) -> Vector:
        return tile.k.splat(0, self.product.sum)
