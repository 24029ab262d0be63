"""What a model's input says about the picture that it takes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from lanewise.errors import InputError
from lanewise.program.interface import TensorInfo

_CHANNELS = 3, 1, 4  # the likeliest first


class PictureInput(NamedTuple):
    info: TensorInfo
    channels_first: bool
    channels: int
    width: int | None  # None if it is open
    height: int | None

    @classmethod
    def of(cls, info: TensorInfo) -> Self | None:
        shape = [extent if isinstance(extent, int) else None for extent in info.shape or ()]
        if len(shape) == 4 and shape[0] in (1, None) and not set(shape[1::2]) & set(_CHANNELS):
            for axis in (1, 3):  # as in Optimum's exports, which leave even that open
                if "channel" in str((info.shape or ())[axis]).lower():
                    shape[axis] = _CHANNELS[0]
        if info.dtype.kind != "b" and (len(shape) == 3 or (len(shape) == 4 and shape[0] in (1, None))):
            first, middle, last = shape[-3:]
            for channels in _CHANNELS:
                if first == channels:
                    return cls(info, True, channels, last, middle)
                if last == channels:
                    return cls(info, False, channels, middle, first)
        return None

    @classmethod
    def among(cls, inputs: Sequence[TensorInfo]) -> Self:
        found = list(filter(None, map(cls.of, inputs)))
        if len(found) != 1:
            listed = ", ".join([f"{info.name!r} {info.shape}" for info in inputs]) or "nothing"
            raise InputError(
                f"a frame needs a model with one picture of 1, 3 or 4 channels, but this takes {listed}. "
                "If it leaves its channels open, fix them with the shapes of `load`"
            )
        return found[0]
