"""A picture file into the array that a model takes."""

from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lanewise.errors import InputError
from lanewise.graph.node import Array
from lanewise.importers.ends.stated import Stated
from lanewise.importers.packed import Numbers
from lanewise.program.interface import Ranges, TensorInfo
from lanewise.tools.text import counted, shape_text

PictureSize = tuple[int, int]  # width, height
Region = tuple[float, float, float, float]  # left, top, right, bottom


class Fit(StrEnum):
    STRETCH = "stretch"
    CROP = "crop"
    LETTERBOX = "letterbox"


class Preset(StrEnum):
    UNIT = "unit"
    SIGNED = "signed"
    IMAGENET = "imagenet"
    RAW = "raw"


_PRESETS: dict[Preset, tuple[Numbers, Numbers]] = {
    Preset.UNIT: ((0,), (255,)),
    Preset.SIGNED: ((127.5,), (127.5,)),
    Preset.IMAGENET: ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    Preset.RAW: ((0,), (1,)),
}
_CHOICES = (
    "--preset unit (0 to 1), signed (-1 to 1), imagenet (ImageNet's mean and std) or raw (0 to 255), "
    "or else --mean and --std"
)
_MODES = {3: "RGB", 1: "L", 4: "RGBA"}  # by channels, the likeliest first


def picture_suffixes() -> set[str]:
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}


def read_picture(path: Path) -> Image.Image:
    """Upright, as 8-bit RGBA."""
    try:
        with Image.open(path) as file:
            picture = ImageOps.exif_transpose(file)
    except UnidentifiedImageError as error:
        raise InputError("not a picture, nor a .npy or .npz file") from error
    except OSError:
        raise
    except Exception as error:  # each format's decoder fails in its own way
        raise InputError(f"cannot read the picture: {error}") from error
    if picture.mode[0] in "IF":  # Pillow would clip these at 255
        levels = np.asarray(picture)
        if picture.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise InputError("a 32-bit picture has no standard range; scale it and save it as .npy")
        picture = Image.fromarray(np.rint(levels / 257).astype(np.uint8))
    return picture.convert("RGBA")


@dataclass(frozen=True)
class Frame:
    """What a model's input says about the picture that it takes."""

    info: TensorInfo
    channels_first: bool
    channels: int
    width: int | None
    height: int | None
    sides: tuple[range, range] | None = None  # the widths and heights that a compiled file takes

    @classmethod
    def of(cls, info: TensorInfo, ranges: Ranges | None = None) -> Self:
        shape = [extent if isinstance(extent, int) else None for extent in info.shape or ()]
        if len(shape) == 3 or (len(shape) == 4 and shape[0] in (1, None)):
            first, middle, last = shape[-3:]
            for channels in _MODES:
                if first == channels:
                    return cls(
                        info, True, channels, last, middle, (ranges[-1], ranges[-2]) if ranges else None
                    )
                if last == channels:
                    return cls(
                        info, False, channels, middle, first, (ranges[-2], ranges[-3]) if ranges else None
                    )
        raise InputError(f"input {info.name!r} {shape_text(info.shape)} is not one picture; give a .npy file")

    def resized(self, size: PictureSize) -> Self:
        if (self.width or size[0], self.height or size[1]) != size:
            raise InputError(f"--size does not fit input {self.info.name!r} {shape_text(self.info.shape)}")
        return replace(self, width=size[0], height=size[1])

    def size_for(self, picture: PictureSize, multiple: int = 1) -> PictureSize:
        """Sides that the model leaves open keep the picture's proportions, as far as their ranges allow."""
        scale = self.width / picture[0] if self.width else self.height / picture[1] if self.height else 1
        if self.sides and not (self.width or self.height):
            pairs = list(zip(self.sides, picture, strict=True))
            scale = min([max(1, *[x[0] / side for x, side in pairs]), *[x[-1] / side for x, side in pairs]])
        width, height = (max(1, round(side * scale / multiple)) * multiple for side in picture)
        if self.sides:
            width, height = map(_nearest_in, self.sides, (width, height))
        return self.width or width, self.height or height


def _nearest_in(sides: range, side: int) -> int:
    return sides[min(max(round((side - sides.start) / sides.step), 0), len(sides) - 1)]


@dataclass(frozen=True)
class Recipe:
    """(pixel - mean) / std, on pixels of 0 to 255 in the model's channel order. None keeps the bytes."""

    frame: Frame
    fit: Fit
    bgr: bool
    mean_and_std: tuple[Numbers, Numbers] | None
    source: str | None = None  # of the mean and std, unless the user chose them

    @classmethod
    def choose(
        cls,
        frame: Frame,
        fit: Fit,
        bgr: bool | None,
        preset: Preset | None,
        mean: Numbers,
        std: Numbers,
        stated: Stated | None = None,
    ) -> Self:
        """The user's choices come before what is `stated`. Without either, integers are the bytes."""
        info = frame.info
        bgr = bool(stated and stated.order == "bgr") if bgr is None else bgr
        if not (preset or mean or std):
            return cls._as_stated(frame, fit, bgr, stated)
        if info.dtype.kind in "iu":
            if preset is Preset.RAW and not mean and not std:
                return cls(frame, fit, bgr, None)
            if not info.scale:
                raise InputError(f"input {info.name!r} takes plain {info.dtype} pixels, with no mean or std")
        given = (*mean, *std)
        # Fractions such as 0.485 are meant for pixels of 0 to 1.
        fractions = all(0 <= value <= 1 for value in given) and any(0 < value < 1 for value in given)
        unit = 255 if fractions else 1
        base = _PRESETS[preset] if preset else ((0.0,), (float(unit),))
        order = -1 if bgr else 1
        mean = tuple(value * unit for value in mean) or base[0][::order]
        std = tuple(value * unit for value in std) or base[1][::order]
        if {len(mean), len(std)} - {1, frame.channels}:
            raise InputError(f"a mean or std needs one number, or one for each channel ({frame.channels})")
        if 0 in std:
            raise InputError("--std cannot be zero")
        return cls(frame, fit, bgr, (mean, std))

    @classmethod
    def _as_stated(cls, frame: Frame, fit: Fit, bgr: bool, stated: Stated | None) -> Self:
        info, is_integer = frame.info, frame.info.dtype.kind in "iu"
        if is_integer and not (info.scale and stated and (stated.mean, stated.std) != _PRESETS[Preset.RAW]):
            return cls(frame, fit, bgr, None)
        if stated is None:
            raise InputError(f"the model does not state which pixel values it takes; give {_CHOICES}")
        if {len(stated.mean), len(stated.std)} - {1, frame.channels}:
            raise InputError(
                f"{stated.source} is not for {counted(frame.channels, 'channel')}; give {_CHOICES}"
            )
        if is_integer and not _fits_quantised(stated, info):
            raise InputError(
                f"{stated.source} states values that the scale of input {info.name!r} cannot hold; "
                f"give {_CHOICES}"
            )
        mean, std = ((n[2::-1] + n[3:]) if bgr else n for n in (stated.mean, stated.std))
        return cls(frame, fit, bgr, (mean, std), stated.source)

    def apply(self, picture: Image.Image, size: PictureSize) -> Array:
        frame, info = self.frame, self.frame.info
        if frame.channels != 4:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
        picture = self._fitted(picture.convert(_MODES[frame.channels]), size)
        pixels = np.atleast_3d(np.array(picture, np.float32))
        if self.bgr:
            pixels[..., :3] = pixels[..., 2::-1]
        if self.mean_and_std is None:
            pixels -= 128 if info.dtype == np.int8 else 0
        else:
            mean, std = (np.array(numbers, np.float32) for numbers in self.mean_and_std)
            pixels = (pixels - mean) / std
            if info.dtype.kind in "iu" and info.scale:
                limits = np.iinfo(info.dtype)
                quantised = np.rint(pixels / info.scale) + (info.zero_point or 0)
                pixels = np.clip(quantised, limits.min, limits.max)
        if frame.channels_first:
            pixels = pixels.transpose(2, 0, 1)
        array = np.ascontiguousarray(pixels, info.dtype)
        return array[None] if len(info.shape or ()) == 4 else array

    def _fitted(self, picture: Image.Image, size: PictureSize) -> Image.Image:
        method = Image.Resampling.BILINEAR
        if self.fit is Fit.CROP:
            return ImageOps.fit(picture, size, method)
        if self.fit is Fit.STRETCH:
            return picture.resize(size, method)
        return picture.resize(_letterboxed(picture.size, size), method).crop((0, 0, *size))

    def seen_region(self, picture: PictureSize, size: PictureSize) -> Region:
        """Where the model's input lies in the picture. With a letterbox it reaches beyond an edge."""
        width, height = picture
        if self.fit is Fit.CROP:
            scale = min(width / size[0], height / size[1])
            left, top = (width - size[0] * scale) / 2, (height - size[1] * scale) / 2
            return left, top, width - left, height - top
        covered = _letterboxed(picture, size) if self.fit is Fit.LETTERBOX else size
        return 0, 0, width * size[0] / covered[0], height * size[1] / covered[1]

    def describe(self, size: PictureSize) -> str:
        frame = self.frame
        colours = _MODES[frame.channels].replace("L", "grey").replace("RGB", "BGR" if self.bgr else "RGB")
        values = "pixel - 128" if frame.info.dtype == np.int8 else "pixels as they are"
        if self.mean_and_std:
            mean, std = (",".join(f"{value:g}" for value in numbers) for numbers in self.mean_and_std)
            values = f"(pixel - {mean}) / {std}" + (", quantised" if frame.info.dtype.kind in "iu" else "")
        if self.source:
            values += f", as {self.source} states"
        layout = "channels first" if frame.channels_first else "channels last"
        return f"{self.fit} to {size[0]}x{size[1]}, {colours}, {layout}, {values}, {frame.info.dtype}"


def _fits_quantised(stated: Stated, info: TensorInfo) -> bool:
    """Whether quantising keeps most of the pixels' levels. Calibration may clip a few at either end."""
    limits = np.iinfo(info.dtype)
    values = (np.arange(256)[:, None] - np.array(stated.mean)) / stated.std
    quantised = np.rint(values / (info.scale or 1)) + (info.zero_point or 0)
    return bool(
        np.mean((limits.min <= quantised) & (quantised <= limits.max)) > 0.75 and np.ptp(quantised) >= 16
    )


def _letterboxed(picture: PictureSize, size: PictureSize) -> PictureSize:
    scale = min(size[0] / picture[0], size[1] / picture[1])
    return max(1, round(picture[0] * scale)), max(1, round(picture[1] * scale))
