"""The walk of a window over an image, a register tile of output pixels at a time."""

from collections.abc import Iterator
from typing import NamedTuple

from lanewise.codegen.builder import Carried
from lanewise.codegen.values import Index, Pointer, Scalar
from lanewise.graph.sizes import ceil_div
from lanewise.graph.window import Window
from lanewise.kernels.image import Extents, Image
from lanewise.kernels.kernel import KernelBuilder


class Tiling(NamedTuple):
    """Covers a row with tiles of two sizes. The last one shifts back to overlap, so there is no tail code."""

    large: int
    small: int
    singles: bool = True  # rows shorter than `small` go pixel by pixel
    short: int = 0  # a third size, for short rows and short ends of rows

    def counts(self, width: int) -> dict[int, int]:
        """How many tiles of each size `walk` takes."""
        if width < self.small:
            return {1: width}
        tiles = ceil_div(width, self.large)
        if self.small == self.large or width < self.large:
            return {self.small: ceil_div(width, self.small)}
        smalls = min(tiles, (tiles * self.large - width) // (self.large - self.small))
        return {self.large: tiles - smalls, self.small: smalls}

    def walk(self, k: KernelBuilder, run: Index) -> Iterator[tuple[Index, int]]:
        """Each tile's first pixel and size."""
        width = whole = k.scalar(run)
        if self.short:
            end = k.scalar(whole % self.large)
            width = k.select(whole < self.small, 0, k.select(end > self.short, whole, whole - end))
            for x in k.range(width, k.select(whole < self.short, 0, whole), self.short):
                yield k.min(x, whole - self.short), self.short
        done: Index = 0
        if self.small < self.large:
            tiles = (width + (self.large - 1)) // self.large
            smalls = k.min(tiles, k.scalar(tiles * self.large - width) // (self.large - self.small))
            done = k.select(width < self.large, 0, (tiles - smalls) * self.large)
            for x in k.range(0, done, self.large):
                yield k.min(x, width - self.large), self.large
        too_short = width < self.small
        for x in k.range(done, k.select(too_short, 0, width), self.small):
            yield k.min(x, width - self.small), self.small
        too_short = whole < (self.short or self.small)
        for x in k.range(0, k.select(too_short, whole, 0)) if self.singles and self.small > 1 else ():
            yield x, 1


class Tile:
    """The source pixels under `size` adjacent outputs.

    Rows of padding are skipped. Only a tile's outermost columns can be padding, so those few read through
    a pointer that is switched to `padding`, and one tile serves the borders and the centre alike. In the
    window of a spec, `before` and `after` are upper bounds of the padding that the record will ask for.
    """

    def __init__(
        self,
        source: Image,
        window: Window,
        extents: Extents[Scalar],
        padding: Pointer,
        y: Index,
        x: Index,
        size: int,
    ) -> None:
        self.source, self.window, self.extents, self.padding = source, window, extents, padding
        self.k, self.size = source.k, size
        self.top = self.k.scalar(y * window.rows.stride - extents.top)
        self.left = self.k.scalar(x * window.columns.stride - extents.left)

    def rows(self, block: Index, carry: Carried) -> Iterator[tuple[Index, Pointer]]:
        """Each filter row that meets the image, and the address of the tile's leftmost column in it."""
        k, rows = self.k, self.window.rows
        first: Index = 0
        last: Index = rows.taps
        if rows.before or rows.after:
            first = (k.max(0 - self.top, 0) + (rows.dilation - 1)) // rows.dilation
            below = k.max(self.extents.source_height - self.top, 0)
            last = k.min((below + (rows.dilation - 1)) // rows.dilation, rows.taps)
        corner = self.source.at(self.top, self.left, block)
        for tap in k.range(first, last, carry=carry):
            yield tap, corner + tap * (self.source.strides.row * rows.dilation)

    def column_runs(self, unroll: bool, carry: Carried) -> Iterator[tuple[Index, range]]:
        """Filter columns: the first of a run, and the offsets within the run."""
        taps = self.window.columns.taps
        for first in self.k.range(0, taps, taps if unroll else 1, carry):
            yield first, range(taps if unroll else 1)

    def column(self, pixel: int, offset: int) -> int:
        """Which source column an output pixel meets, counted from the first of a run."""
        return pixel * self.window.columns.stride + offset * self.window.columns.dilation

    def disguised(self, row: Pointer, offset: int) -> Pointer:
        """The same address, in a form that differs for each filter column.

        Otherwise LLVM keeps a pixel from one column's use to the next, and spills the sums to make room.
        """
        source = self.source
        return row + offset * source.strides.pixel + offset * (0 - source.pixel_stride)

    def pixel(self, row: Pointer, first_tap: Index, column: int) -> Pointer:
        columns, step = self.window.columns, self.source.pixel_stride
        pointer = row + first_tap * columns.dilation * step + column * step
        reach = 0 if isinstance(first_tap, int) else columns.span - 1
        from_right = self.column(self.size - 1, columns.taps - 1) - column - reach
        if column >= columns.before and from_right >= columns.after:
            return pointer
        inside = (self.left + first_tap * columns.dilation + column).within(self.extents.source_width)
        return self.k.select_pointer(inside, pointer, self.padding)
