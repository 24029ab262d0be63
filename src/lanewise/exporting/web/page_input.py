"""What the page has to know to give the model a picture."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.errors import LanewiseError, ignoring
from lanewise.exporting.interface import CArray, CInterface
from lanewise.importers.ends.for_run import for_run
from lanewise.importers.ends.pictures import PictureInput
from lanewise.importers.ends.ranges import side_ranges
from lanewise.importers.ends.settling import settled
from lanewise.importers.ends.stated import Statements
from lanewise.importers.packed import Numbers
from lanewise.program.ends import Ends
from lanewise.program.interface import Interface, Ranges, TensorInfo
from lanewise.program.preprocess import PRESETS, Preprocess, as_numbers

_LEAST_SIDE = 16  # an input that is narrower is likelier a list of points or of features


def input_settings(
    interface: CInterface, declared: Interface, statements: Statements
) -> dict[str, Any] | None:
    """None unless a picture is all that the model takes."""
    if len(interface.inputs) != 1:
        return None
    tensor, frame = interface.inputs[0], interface.preprocess
    if frame and declared.picture:
        return None if frame.is_yuv else _frame(tensor, frame, PictureInput.among([declared.picture]))
    return _pixels(tensor, declared.outputs, statements)


def _frame(tensor: CArray, frame: Preprocess, picture: PictureInput) -> dict[str, Any]:
    """The model prepares the pixels itself, and the page follows that only to place a mask."""
    size = frame.size if isinstance(frame.size, tuple) else (picture.width, picture.height)
    taken = _common(tensor, tensor.ranges[:2], frame) | {"frame": {"size": size, "multiple": frame.multiple}}
    if frame.source == "gray":  # for which the loader takes no ImageData
        taken |= {"type": "uint8", "channels": 1, "values": {"raw": {"gain": [1], "offset": [0]}}}
    return taken


def _pixels(tensor: CArray, outputs: Sequence[TensorInfo], statements: Statements) -> dict[str, Any] | None:
    """The page prepares them as `run` does. What the files leave open is for the visitor to choose."""
    info = TensorInfo(tensor.name, tensor.shape, tensor.dtype, tensor.scale, tensor.zero_point)
    if not (picture := PictureInput.of(info)) or not _looks_like_a_photo(picture, tensor.ranges):
        return None
    choices, stated_by = _choices(picture, outputs, statements)
    if not choices:
        return None
    usual = next(iter(choices.values()))
    return _common(tensor, side_ranges(tensor.ranges, picture), usual) | {
        "size": usual.size if isinstance(usual.size, tuple) else None,
        "type": info.dtype.name,
        "channels": picture.channels,
        "channelsFirst": picture.channels_first,
        "values": {name: _conversion(settings, info) for name, settings in choices.items()},
        "usual": "stated" if stated_by else "raw" if info.dtype.kind in "iu" else "",
        "statedBy": stated_by,
    }


def _looks_like_a_photo(picture: PictureInput, ranges: Ranges) -> bool:
    """With three axes of which one is 1, it is likelier a sequence."""
    is_one = 1 in ranges[0] if len(ranges) == 4 else picture.channels > 1
    return is_one and all(side[-1] >= _LEAST_SIDE for side in side_ranges(ranges, picture))


def _choices(
    picture: PictureInput, outputs: Sequence[TensorInfo], statements: Statements
) -> tuple[dict[str, Preprocess], str]:
    """What the files state and which of them does, or else each preset that the input can take."""

    def as_in_run(asked: Preprocess, keeps_bytes: bool = False) -> Preprocess:
        asked = for_run(asked, True, picture, statements)
        return settled(asked, Ends(is_for_run=True, keeps_bytes=keeps_bytes), picture, outputs, statements)[0]

    with ignoring(LanewiseError):
        if source := statements.stated().source:
            return {"stated": as_in_run(Preprocess("rgb"))}, source
    choices = {}
    for name, (mean, std) in PRESETS.items():
        with ignoring(LanewiseError):
            settings = as_in_run(Preprocess("rgb", mean=mean, std=std), keeps_bytes=name == "raw")
            mean, std = (_reordered(as_numbers(x), settings) for x in (settings.mean, settings.std))
            choices[name] = replace(settings, mean=mean or None, std=std or None)
    return choices, ""


def _reordered(numbers: Numbers, settings: Preprocess) -> Numbers:
    """From the model's order of channels to RGB, or back."""
    return numbers[2::-1] + numbers[3:] if settings.order == "bgr" else numbers


def _common(tensor: CArray, sides: Ranges, settings: Preprocess) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "rank": len(tensor.ranges),
        "ranges": [[side[0], side[-1], side.step] for side in sides[::-1]],  # of the width and the height
        "order": settings.order,
        "fit": settings.fit,
        "fill": np.resize(_reordered(as_numbers(settings.fill), settings), 3).tolist(),
        "antialias": settings.antialias,
        "isCentred": settings.align == "centre",
    }


def _conversion(settings: Preprocess, info: TensorInfo) -> dict[str, Any]:
    """The input holds pixel * gain + offset. Each is one number, or one for each channel in the order RGB."""
    if settings.mean is None or settings.std is None:
        return {"gain": [1], "offset": [-128 if info.dtype == "int8" else 0]}
    mean, std = (np.array(_reordered(as_numbers(x), settings)) for x in (settings.mean, settings.std))
    scale, zero = (info.scale or 1, info.zero_point or 0) if info.dtype.kind in "iu" else (1, 0)
    return {"gain": (1 / std / scale).tolist(), "offset": (zero - mean / std / scale).tolist()}
