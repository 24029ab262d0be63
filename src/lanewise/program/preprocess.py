"""`Preprocess`: how a camera frame becomes a model's input."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from lanewise.errors import InputError

PixelFormat: TypeAlias = Literal["rgb", "bgr", "rgba", "bgra", "gray", "nv12", "i420"]
Order: TypeAlias = Literal["rgb", "bgr"]
Fit: TypeAlias = Literal["stretch", "crop", "letterbox"]
Align: TypeAlias = Literal["top-left", "centre"]
Matrix: TypeAlias = Literal["bt601", "bt709", "bt2020"]
YuvRange: TypeAlias = Literal["limited", "full"]
PerChannel: TypeAlias = float | Sequence[float]  # in the model's order

LONGEST_SIDE = 1 << 16  # of a frame or a model's input, in pixels
PRESETS: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {  # a mean and a std, in the order RGB
    "unit": ((0,), (255,)),
    "signed": ((127.5,), (127.5,)),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "raw": ((0,), (1,)),
}
_MOST_CHANNELS = 4
_CHOICES = {"source": PixelFormat, "matrix": Matrix, "range": YuvRange}
_OPTIONAL_CHOICES = {"order": Order, "fit": Fit, "align": Align}


@dataclass(frozen=True)
class Preprocess:
    """Makes a model take one uint8 frame of any size, laid out as OpenCV has the `source`.

    The model gets (pixel - mean) / std, for pixels of 0 to 255. What is None is taken from the model's file.
    Where that is silent, `mean` and `std` are required, as is `size` for a model that leaves it open. The
    `order` is then "rgb", the `fit` "stretch", and a letterbox has the frame at the top left, on black.

    `size` is a width and a height. With "frame", the open sides follow each frame, to the nearest `multiple`.
    Resizing is OpenCV's bilinear, or Pillow's with `antialias`. `matrix` and `range` are those of YUV.
    """

    source: PixelFormat
    _: KW_ONLY
    order: Order | None = None
    mean: PerChannel | None = None
    std: PerChannel | None = None
    fit: Fit | None = None
    fill: PerChannel | None = None
    align: Align | None = None
    size: int | Sequence[int] | Literal["frame"] | None = None
    multiple: int = 1
    antialias: bool = False
    matrix: Matrix = "bt601"
    range: YuvRange = "limited"

    def __post_init__(self) -> None:
        """The fields become built-in values in one spelling, for the cache's key and for pickles."""
        for name, kind in (_CHOICES | _OPTIONAL_CHOICES).items():
            if name in _CHOICES or getattr(self, name) is not None:
                object.__setattr__(self, name, one_of(name, getattr(self, name), get_args(kind)))
        for name in ("mean", "std", "fill"):
            object.__setattr__(self, name, _per_channel(name, getattr(self, name)))
        object.__setattr__(self, "size", _size(self.size))
        object.__setattr__(self, "multiple", _side("multiple", self.multiple))
        if not isinstance(self.antialias, bool):
            raise InputError(f"antialias must be True or False, not {self.antialias!r}")
        if not np.array(as_numbers(self.std), np.float32).all():
            raise InputError("std cannot be zero")
        if not all(0 <= level <= 255 and level % 1 == 0 for level in as_numbers(self.fill)):
            raise InputError(f"fill must be whole numbers from 0 to 255, not {self.fill}")
        if self.multiple != 1 and self.size != "frame":
            raise InputError('multiple is for size="frame"')
        if not self.is_yuv and (self.matrix, self.range) != (Preprocess.matrix, Preprocess.range):
            raise InputError(f"matrix and range are for nv12 and i420, not {self.source}")

    @property
    def is_yuv(self) -> bool:
        return self.source in ("nv12", "i420")

    @property
    def frame_shape(self) -> tuple[int | str, ...]:
        """As declared. Below a YUV frame's rows of luma lie half as many of chroma."""
        if self.is_yuv:
            return "height * 3 / 2", "width"
        return ("height", "width") if self.source == "gray" else ("height", "width", len(self.source))


def as_numbers(numbers: PerChannel | None) -> tuple[float, ...]:
    return () if numbers is None else tuple(numbers) if isinstance(numbers, Sequence) else (numbers,)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return next(choice for choice in choices if choice == value)  # a plain str, even for an enum


def _listed(value: Any) -> list[Any]:
    value = value.ravel().tolist() if isinstance(value, np.ndarray) else value
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str | bytes) else [value]


def _per_channel(name: str, value: Any) -> tuple[float, ...] | None:
    if value is None:
        return None
    numbers, largest = _listed(value), float(np.finfo(np.float32).max)
    are_numbers = all(isinstance(x, Real) and not isinstance(x, bool) for x in numbers)
    are_finite = are_numbers and all(abs(x) < largest for x in numbers)
    if not (are_finite and 1 <= len(numbers) <= _MOST_CHANNELS):
        raise InputError(f"{name} must be one finite number, or one for each channel, not {value!r}")
    return tuple(map(float, numbers))


def _side(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not 0 < int(value) <= LONGEST_SIDE:
        raise InputError(f"{name} must be in whole pixels, from 1 to {LONGEST_SIDE}, not {value!r}")
    return int(value)


def _size(value: Any) -> tuple[int, int] | str | None:
    if value is None or isinstance(value, str):
        return None if value is None else one_of("size, if it is not a width and a height,", value, ["frame"])
    if not 1 <= len(sides := _listed(value)) <= 2:
        raise InputError(f"size must be a width and a height, not {value!r}")
    return _side("size", sides[0]), _side("size", sides[-1])
