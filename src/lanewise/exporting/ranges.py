"""The shapes that a user chooses for a model's inputs, checked against those that it declares."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np

from lanewise.covering.space import MOST_NUMBER
from lanewise.errors import InputError
from lanewise.program.interface import Interface, Ranges, TensorInfo, ranges_text
from lanewise.program.preprocess import LONGEST_SIDE, Preprocess

InputShapes = Mapping[str, Sequence[int | range]]

_USUAL_LONGEST_SIDE = 16384  # with which four bytes a pixel still fit a 32-bit address space


def input_ranges(interface: Interface, shapes: InputShapes | None) -> dict[str, Ranges]:
    """In the model's order. Inputs with defaults keep them."""
    names, shapes = [info.name for info in interface.given_inputs], {} if shapes is None else shapes
    if not isinstance(shapes, Mapping):
        raise InputError(f"shapes must be a dict from input name to shape, not {type(shapes).__name__}")
    for name in shapes:
        if name not in names:
            raise InputError(f"the model has no input {name!r}; it takes {', '.join(map(repr, names))}")
    preprocess = interface.ends.preprocess
    return {
        x.name: _frame_ranges(x, preprocess, shapes)
        if preprocess and x is interface.frame
        else _ranges(x, shapes)
        for x in interface.inputs
    }


def _frame_ranges(info: TensorInfo, settings: Preprocess, shapes: InputShapes) -> Ranges:
    """Of the array, as a caller passes it. Only shapes that a frame can have are kept."""
    if info.name not in shapes and settings.size != "frame":
        return _possible_frames(settings, _USUAL_LONGEST_SIDE)
    chosen = _ranges(info, shapes)
    kept = tuple(map(_common, chosen, possible := _possible_frames(settings, LONGEST_SIDE)))
    if not all(kept) or any(x[-1] > y[-1] for x, y in zip(chosen, possible, strict=True)):
        raise InputError(
            f"a frame of {settings.source} has shape ({', '.join(map(str, settings.frame_shape))}), with "
            f"{'even ' * settings.is_yuv}sides of up to {LONGEST_SIDE} pixels, not {ranges_text(chosen)}"
        )
    return kept


def _possible_frames(settings: Preprocess, longest: int) -> Ranges:
    if settings.is_yuv:
        return range(3, longest // 2 * 3 + 1, 3), range(2, longest + 1, 2)
    pixel = [range(n, n + 1) for n in settings.frame_shape if isinstance(n, int)]
    return range(1, longest + 1), range(1, longest + 1), *pixel


def _common(extents: range, others: range) -> range:
    found = [n for n in others if n in extents]
    return range(found[0], found[-1] + 1, math.lcm(extents.step, others.step)) if found else range(0)


def _ranges(info: TensorInfo, shapes: InputShapes) -> Ranges:
    declared = info.shape
    if info.name not in shapes:
        fixed = tuple([extent for extent in declared or () if isinstance(extent, int)])
        if fixed != declared:
            raise InputError(
                f"input {info.name!r} has the unfixed shape {declared}; choose one, or a range of them, "
                "with --shape or shapes="
            )
        return tuple([range(n, n + 1) for n in fixed])
    chosen = given.tolist() if isinstance(given := shapes[info.name], np.ndarray) else given
    if (
        not isinstance(chosen, Sequence)
        or isinstance(chosen, str | bytes | range)
        or not all(map(_is_extent, chosen))
    ):
        raise InputError(
            f"the shape of input {info.name!r} must be positive whole numbers, or rising ranges that are "
            f"not empty, up to {MOST_NUMBER}, not {chosen!r}"
        )
    ranges = tuple([n if isinstance(n, range) else range(int(n), int(n) + 1) for n in chosen])
    if declared is not None:
        pairs = zip(ranges, declared, strict=False)
        if len(ranges) != len(declared) or any(isinstance(n, int) and x != range(n, n + 1) for x, n in pairs):
            is_one = all(len(x) == 1 for x in ranges)
            found = tuple([x[0] for x in ranges]) if is_one else ranges_text(ranges)
            raise InputError(f"input {info.name!r} must have shape {declared}, not {found}")
    return ranges


def _is_extent(extent: object) -> bool:
    if isinstance(extent, range):
        return bool(extent) and extent.step > 0 and 0 <= extent[0] <= extent[-1] <= MOST_NUMBER
    return isinstance(extent, Integral) and not isinstance(extent, bool) and 0 < int(extent) <= MOST_NUMBER
