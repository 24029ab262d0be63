"""A picture file into a frame for a `Preprocess`."""

import math
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from lanewise.errors import InputError, refusing
from lanewise.graph.node import Array
from lanewise.program.preprocess import PixelFormat

PictureSize = tuple[int, int]  # width, height

# EXIF's orientations that swap the sides, and those that put its last row or column at the left or top.
_SIDEWAYS, _ENDS_AT_LEFT, _ENDS_AT_TOP = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Picture(NamedTuple):
    """Upright, as 8-bit RGB, or RGBA if it may be transparent."""

    image: Image.Image
    whole_size: PictureSize
    reduction: int = 1  # a pixel of the `image` is so many of the whole picture's, each way
    corner: tuple[int, int] = (0, 0)  # where it starts in the whole picture, as its sides were rounded up

    def in_whole(self, edges: Array) -> Array:
        """Rows of left, top, right and bottom, from the image's pixels to the whole picture's."""
        clipped: Array = np.clip(edges * self.reduction + self.corner * 2, 0, self.whole_size * 2)
        return clipped


def picture_suffixes() -> set[str]:
    """Pillow cannot read a phone's HEIC photos, but they must be reported and not passed over."""
    readable = [suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN]
    return {*readable, ".heic", ".heif"}


def read_picture(file: BinaryIO, needed: Callable[[PictureSize], PictureSize] | None = None) -> Picture:
    """A JPEG is decoded at a half, a quarter or an eighth, if that leaves the size `needed` for its own."""
    with refusing(
        "cannot read the picture", raising=InputError
    ):  # each format's decoder fails in its own way
        try:
            image = Image.open(file)
        except UnidentifiedImageError as error:
            raise InputError("not a picture that Pillow reads, nor a .npy or .npz file") from error
        reduced = _reduced(image, needed) if needed and isinstance(image, JpegImageFile) else None
        upright = _in_bytes(_upright(image))
    return reduced._replace(image=upright) if reduced else Picture(upright, upright.size)


def _reduced(image: JpegImageFile, needed: Callable[[PictureSize], PictureSize]) -> Picture | None:
    orientation, stored = image.getexif().get(ExifTags.Base.Orientation), image.size

    def turned(size: PictureSize) -> PictureSize:
        return (size[1], size[0]) if orientation in _SIDEWAYS else size

    if not (draft := image.draft(None, turned(needed(turned(stored))))):
        return None
    reduction, (width, height) = round(stored[0] / draft[1][2]), turned(stored)
    left = -(-width % reduction) if orientation in _ENDS_AT_LEFT else 0
    top = -(-height % reduction) if orientation in _ENDS_AT_TOP else 0
    return Picture(image, (width, height), reduction, (left, top))


def _upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also writes all the tags again, and fails if any has the wrong type."""
    image.load()  # which turns a TIFF, and drops its tag
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _in_bytes(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # Pillow would clip these at 255
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise InputError("a 32-bit picture has no standard range; scale it and save it as .npy")
        image = Image.fromarray(np.rint(levels / 257).astype(np.uint8))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def least_size(picture: PictureSize, size: PictureSize, fit: str | None) -> PictureSize:
    """The smallest that a picture can be made without having to be enlarged again to `size`."""
    if fit == "stretch":
        return size
    scale = (max if fit == "crop" else min)(size[0] / picture[0], size[1] / picture[1])
    return math.ceil(picture[0] * scale), math.ceil(picture[1] * scale)


def on_white(image: Image.Image) -> Image.Image:
    if image.mode != "RGBA":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def as_frame(image: Image.Image, source: PixelFormat) -> Array:
    """For any source but YUV."""
    mode = "L" if source == "gray" else "RGBA"[: len(source)]
    image = image if mode == "RGBA" else on_white(image)
    pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    return pixels[..., [2, 1, 0, 3][: len(source)]] if source.startswith("bgr") else pixels
