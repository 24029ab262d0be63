"""A camera frame as an image: its pixels converted, then resized by tables."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, INT32, UINT8, Array, DType, Node, Operator
from lanewise.shapes.sizes import Dim, Shape

OPAQUE = 255
GRAY_BITS, GRAY_WEIGHTS = 15, (9798, 19235, 3735)  # of red, green and blue: BT.601's, as OpenCV rounds them
YUV_BITS, CHROMA_ZERO = 20, 128
BLEND_BITS = 11  # of a bilinear weight, as in OpenCV
LINE_BITS = 7  # binary places that antialiasing keeps between its two passes

_RED_AND_BLUE = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


class YuvMatrix(NamedTuple):
    """With `YUV_BITS` binary places, but for `black`."""

    black: int
    luma: int
    chroma: tuple[tuple[int, int], ...]  # the weights of U and V in red, green and blue

    @classmethod
    def of(cls, standard: str, is_limited: bool) -> Self:
        if standard == "bt601" and is_limited:  # with three decimals, as in OpenCV, so that the two agree
            return cls(16, 1220542, ((0, 1673527), (-409993, -852492), (2116026, 0)))
        red, blue = _RED_AND_BLUE[standard]
        to_red, to_blue, green = 2 - 2 * red, 2 - 2 * blue, 1 - red - blue
        rows = (0, to_red), (-to_blue * blue / green, -to_red * red / green), (to_blue, 0)
        luma, chroma = (255 * 2**YUV_BITS / levels for levels in ((219, 224) if is_limited else (255, 255)))
        weights = tuple([(round(u * chroma), round(v * chroma)) for u, v in rows])
        return cls(16 if is_limited else 0, round(luma), weights)


@dataclass(frozen=True)
class FromFrame(Operator):
    """An image of one batch, channels first, whose values are whole levels from 0 to 255.

    Inputs: a uint8 frame; the bytes from one of its rows to the next, which only kernels need; and tables
    for the result's rows and columns, from `graph/frame_tables.py`. Kernels do not check what a table says.

    An entry of a table is `ENTRY` int32 values, of which the last is zero where the result is the `fill`:

        bilinear      the pixel before, the pixel after, the weight of that one, 1
        antialiased   the first pixel, the number of taps, and as float32 the first pixel's distance from the
                      triangle's peak and the triangle's slope
    """

    ENTRY: ClassVar[int] = 4

    source: str  # a `PixelFormat`
    channels: str  # of the result: letters of "rgba", or "y" for grey
    antialias: bool
    fill: tuple[int, ...] | None = None  # for each channel, if the tables can ask for it
    matrix: YuvMatrix | None = None  # for nv12 and i420

    def extents(self, frame: Shape) -> tuple[Dim, Dim]:
        """The height and width of the picture in a frame of this shape."""
        return frame[0] // 3 * 2 if self.matrix else frame[0], frame[1]

    def shape(self, *inputs: Node) -> Shape:
        frame, _, rows, columns = inputs
        pixel = () if self.matrix or self.source == "gray" else (len(self.source),)
        if frame.dtype != UINT8 or frame.rank < 2 or frame.shape[2:] != pixel or 0 in frame.shape:
            raise ModelError(f"{frame.dtype} of shape {frame.shape} is no {self.source} frame")
        if self.matrix and (frame.shape[0] % 3 or frame.shape[1] % 2):
            raise ModelError(f"an {self.source} frame needs an even height and width, not {frame.shape}")
        assert all((x.dtype, x.shape[1:]) == (INT32, (self.ENTRY,)) for x in (rows, columns))
        return 1, len(self.channels), rows.shape[0], columns.shape[0]

    def dtype(self, *inputs: Node) -> DType:
        return FLOAT

    def evaluate(self, *inputs: Array) -> Array:
        frame, _, rows, columns = inputs
        colours = self._colours(frame)
        planes = np.stack([colours[name] for name in self.channels])
        image = (_antialiased if self.antialias else _bilinear)(planes, rows, columns)
        is_inside = (rows[:, -1:] != 0) & (columns[:, -1] != 0)
        return np.where(is_inside, image, np.reshape(self.fill or 0, (-1, 1, 1)))[None].astype(FLOAT)

    def _colours(self, frame: Array) -> dict[str, Array]:
        levels = frame.astype(INT32)
        if self.matrix:
            colours = dict(zip("rgb", self._from_yuv(levels, self.matrix), strict=True))
        elif self.source == "gray":
            colours = dict.fromkeys("rgb", levels)
        else:
            colours = dict(zip(self.source, np.moveaxis(levels, 2, 0), strict=True))
        gray = sum([colours[name] * weight for name, weight in zip("rgb", GRAY_WEIGHTS, strict=True)])
        return {"a": np.full_like(colours["r"], OPAQUE), "y": _rounded(gray, GRAY_BITS)} | colours

    def _from_yuv(self, frame: Array, matrix: YuvMatrix) -> list[Array]:
        """Each sample of chroma serves a square of four pixels."""
        luma, chroma = np.split(frame, [len(frame) // 3 * 2])
        half = len(chroma), frame.shape[1] // 2
        planes = chroma.reshape(2, *half) if self.source == "i420" else (chroma[:, ::2], chroma[:, 1::2])
        u, v = (plane.repeat(2, 0).repeat(2, 1) - CHROMA_ZERO for plane in planes)
        light = np.maximum(luma - matrix.black, 0) * matrix.luma
        return [_rounded(light + u * a + v * b, YUV_BITS).clip(0, 255) for a, b in matrix.chroma]


def _rounded(numbers: Array | int, bits: int) -> Array:
    return np.asarray((numbers + (1 << bits - 1)) >> bits)


def _bilinear(planes: Array, rows: Array, columns: Array) -> Array:
    """It drops the bits that OpenCV drops, so that the two agree in every level."""
    whole, (left, right, across, _), (top, bottom, down, _) = 1 << BLEND_BITS, columns.T, rows.T
    lines = (planes[..., left] * (whole - across) + planes[..., right] * across) >> 4
    return _rounded(
        (lines[:, top] * (whole - down[:, None]) >> 16) + (lines[:, bottom] * down[:, None] >> 16), 2
    )


def _antialiased(planes: Array, rows: Array, columns: Array) -> Array:
    def weights(table: Array, extent: int) -> Array:
        distance, slope = np.ascontiguousarray(table[:, 2:]).view(FLOAT).astype(float).T[..., None]
        triangles = np.maximum(1 - np.abs((np.arange(extent) - table[:, :1] + distance) * slope), 0)
        return np.asarray(triangles / triangles.sum(axis=1, keepdims=True))

    lines = np.rint(weights(rows, planes.shape[1]) @ planes * 2**LINE_BITS) / 2**LINE_BITS
    return np.asarray(np.rint(lines @ weights(columns, planes.shape[2]).T))
