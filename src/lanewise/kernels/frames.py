"""Resizes a camera frame, a few rows at a time, so that it can feed the first convolution from scratch.

Pixels fill the vectors, with one vector for each channel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.node import INT32, UINT8
from lanewise.graph.operators.frames import OPAQUE, FromFrame
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.frame_lines import Antialiased, Bilinear, ColumnEntries
from lanewise.kernels.support.frame_rows import FrameArgument, FrameRows
from lanewise.kernels.support.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.support.tiles import Tiling

_ENTRY = FromFrame.ENTRY
_ROWS_AHEAD = 2  # of the result, whose part of the frame is prefetched


class FrameResizingArguments(NamedTuple, Generic[Word]):
    frame: FrameArgument[Word]
    columns: Address[Word]
    lines: Address[Word]  # in scratch


@dataclass(frozen=True)
class FrameResizing(ImageKernel):
    """Its input is the table of rows. It writes planes or packed pixels, and reads operands as planes."""

    Arguments = FrameResizingArguments

    operator: FromFrame
    input: Layout
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return f"from {self.operator.source} frame"

    def emit(
        self, k: KernelBuilder, input: Image, output: Output, own: FrameResizingArguments[Scalar]
    ) -> None:
        op, width, tiling = self.operator, output.extents.width, Tiling(k.lanes, k.lanes)
        frame, columns = FrameRows(k, op, own.frame), k.pointer(own.columns, INT32)
        method = Antialiased if op.antialias else Bilinear
        resizing = method(frame, columns, width, k.pointer(own.lines, UINT8))
        for y in k.range(k.first, k.last, nonempty=True):
            row, resized = input.at(y, 0), width
            if op.fill:
                is_inside = k.load_integer(row + (_ENTRY - 1)).differs(0)
                for x, count in tiling.walk(k, k.select(is_inside, 0, width)):
                    self._store(output, list(map(k.splat, op.fill)), y, x, count)
                resized = k.select(is_inside, width, 0)
            with k.when(resized > 0):
                later = input.at(k.min(y + _ROWS_AHEAD, output.extents.input_height - 1), 0)
                levels_at = resizing.row(row, later)
                for x, count in tiling.walk(k, width):
                    entries = ColumnEntries(k, columns + x * _ENTRY, count)
                    levels = self._channels(levels_at(entries), frame.order)
                    if op.fill:
                        is_outside = entries.field(_ENTRY - 1).compare("eq", 0)
                        pairs = zip(levels, op.fill, strict=True)
                        levels = [level.replaced(is_outside, fill) for level, fill in pairs]
                    self._store(output, levels, y, x, count)

    def _channels(self, resized: Sequence[Vector], order: str) -> list[Vector]:
        """The result's channels, from those of a line."""
        found = dict(zip(order, resized, strict=False))
        colours = dict.fromkeys("rgb", resized[0]) | {"a": resized[0].like(OPAQUE)} | found
        return [colours[name] for name in self.operator.channels]

    def _store(self, output: Output, levels: Sequence[Vector], y: Index, x: Index, count: int) -> None:
        k, layout, results = output.k, self.epilogue.output, []
        for channel, level in enumerate(levels):
            operands = [_along_row(image, image.at(y, x, channel), count) for image in output.operands]
            results.append(k.apply(self.epilogue.expression, [level, *operands], layout.dtype))
        if layout.pixel_stride == 1:
            for channel, result in enumerate(results):
                k.store(result, output.image.at(y, x, channel), count)
        else:
            picks = [channel * k.lanes + pixel for pixel in range(count) for channel in range(len(results))]
            k.store(k.join(results).shuffle(picks), output.image.at(y, x))


def _along_row(image: Image, pointer: Pointer, count: int) -> Vector:
    k, layout = image.k, image.layout
    if layout.pixel_stride == 0:
        return k.broadcast(pointer, layout.dtype)
    if layout.pixel_stride == 1:
        return k.load_constant(pointer, count, layout.dtype)
    return k.gather([pointer + i * image.pixel_stride for i in range(count)], layout.dtype)
