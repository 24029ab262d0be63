"""The rows of a camera frame, as runs of packed pixels in the colours that the model needs."""

from collections.abc import Sequence
from functools import reduce
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.node import INT32, UINT8
from lanewise.graph.operators.frames import (
    CHROMA_ZERO,
    GRAY_BITS,
    GRAY_WEIGHTS,
    OPAQUE,
    YUV_BITS,
    FromFrame,
    YuvMatrix,
)
from lanewise.kernels.arguments import Address, Word
from lanewise.kernels.kernel import KernelBuilder


class FrameArgument(NamedTuple, Generic[Word]):
    pixels: Address[Word]
    row_bytes: Address[Word]  # an int32
    height: Word  # in pixels, without a YUV frame's rows of chroma
    width: Word


def pixel_order(op: FromFrame) -> str:
    """The bytes of a pixel as it is resized. As in OpenCV, colours are converted before that."""
    if op.channels == "y" or op.source == "gray":
        return "y"
    return "rgba" if op.matrix else op.source


class FrameRows:
    def __init__(self, k: KernelBuilder, op: FromFrame, frame: FrameArgument[Scalar]) -> None:
        self.k, self._op, self.height, self.width = k, op, frame.height, frame.width
        self.order = pixel_order(op)
        self.is_converted = self.order != op.source.replace("gray", "y")
        self._origin = k.pointer(frame.pixels, UINT8)
        self.row_bytes = k.load_integer(k.pointer(frame.row_bytes, INT32)).resized(k.word)

    def row(self, y: Index) -> Pointer:
        return self._origin + y * self.row_bytes

    def pixels(self, y: Scalar, x: Index, count: int) -> Vector:
        """The bytes of so many, in `order`. It reads no others. Unless `count` is 1, `x` must be even."""
        k, source = self.k, self._op.source
        if self._op.matrix:
            colours = self._from_yuv(self._op.matrix, y, x, count)
        else:
            size = 1 if source == "gray" else len(source)
            run = k.load_run(self.row(y) + x * size, count * size, UINT8)
            if not self.is_converted:
                return run
            colours = [
                run.shuffle(range(source.index(name), run.lanes, size)).converted(INT32) for name in "rgb"
            ]
        if self.order == "y":
            return _rounded(
                [x * weight for x, weight in zip(colours, GRAY_WEIGHTS, strict=True)], GRAY_BITS
            ).converted(UINT8)
        red, green, blue = colours
        return (red | green << 8 | blue << 16 | (OPAQUE << 24) - (1 << 32)).bitcast(UINT8)

    def _from_yuv(self, matrix: YuvMatrix, y: Scalar, x: Index, count: int) -> list[Vector]:
        k, samples = self.k, (count + 1) // 2

        def levels(run: Vector, picks: Sequence[int]) -> Vector:
            return run.shuffle(picks).converted(INT32)

        if self._op.source == "nv12":
            pairs = k.load_run(self.row(self.height + y // 2) + x // 2 * 2, 2 * samples, UINT8)
            u, v = (levels(pairs, [i // 2 * 2 + side for i in range(count)]) for side in (0, 1))
        else:  # two rows of a plane share each row of the frame
            rows = y // 2, y // 2 + self.height // 2
            starts = [self.row(self.height + row // 2) + row % 2 * (self.width // 2) for row in rows]
            runs = [k.load_run(start + x // 2, samples, UINT8) for start in starts]
            u, v = (levels(run, [i // 2 for i in range(count)]) for run in runs)
        luma = k.load_run(self.row(y) + x, count, UINT8).converted(INT32)
        light = luma.at_least(matrix.black) * matrix.luma
        colours = []
        for weights in matrix.chroma:
            terms = [
                light,
                *[plane * weight for plane, weight in zip((u, v), weights, strict=True) if weight],
            ]
            zero = matrix.black * matrix.luma + CHROMA_ZERO * sum(weights)
            colours.append(_rounded(terms, YUV_BITS, zero).at_least(0).at_most(255))
        return colours


def _rounded(terms: Sequence[Vector], bits: int, zero: int = 0) -> Vector:
    return reduce(Vector.__add__, terms) + ((1 << bits - 1) - zero) >> bits
