"""Checks a caller's camera frame, and lends its rows to the kernels where they lie."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lanewise.errors import InputError
from lanewise.graph.node import INT32, UINT8, Array
from lanewise.program.interface import Ranges, ranges_text
from lanewise.program.preprocess import LONGEST_SIDE, Preprocess

_LONGEST_STRIDE = np.iinfo(INT32).max


def checked_frame(settings: Preprocess, frame: Array, ranges: Ranges | None) -> tuple[Array, Array]:
    """The arrays for `FRAME` and `ROW_BYTES`. The first has the frame's shape and address, but in C order."""
    if frame.ndim == 3 and frame.shape[2] == 1 and len(settings.frame_shape) == 2:
        frame = frame[..., 0]
    _check(settings, frame)
    if ranges and not all(map(range.__contains__, ranges, frame.shape)):
        raise InputError(
            f"the frame has shape {frame.shape}, but the model was compiled for {ranges_text(ranges)}"
        )
    row_bytes = frame.size // len(frame)
    if not frame.flags.c_contiguous:
        if (row := frame[0]).flags.c_contiguous and row_bytes <= frame.strides[0] <= _LONGEST_STRIDE:
            dense = row_bytes, *row.strides
            return as_strided(frame, strides=dense, writeable=False), np.array(frame.strides[0], INT32)
        frame = np.ascontiguousarray(frame)
    return frame, np.array(row_bytes, INT32)


def _check(settings: Preprocess, frame: Array) -> None:
    declared, what = settings.frame_shape, f"a frame of {settings.source}"
    if frame.dtype != UINT8:
        found = frame.dtype if frame.ndim else type(frame.item()).__name__  # OpenCV reads a bad file as None
        raise InputError(f"{what} must be a uint8 array, not {found}")
    if frame.ndim != len(declared) or frame.shape[2:] != declared[2:]:
        raise InputError(f"{what} must have shape ({', '.join(map(str, declared))}), not {frame.shape}")
    rows, width = frame.shape[:2]
    if settings.is_yuv and (rows % 3 or width % 2):
        raise InputError(
            f"{what} has an even height and width, and half as many rows of chroma below those of luma, "
            f"so it cannot have shape {frame.shape}"
        )
    if not (0 < width <= LONGEST_SIDE and 0 < (rows // 3 * 2 if settings.is_yuv else rows) <= LONGEST_SIDE):
        raise InputError(f"{what} must have sides of 1 to {LONGEST_SIDE} pixels, not the shape {frame.shape}")
