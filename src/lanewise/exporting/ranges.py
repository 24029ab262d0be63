"""The shapes that a user chooses for a model's inputs, checked against those that it declares."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np

from lanewise.covering.space import MOST_NUMBER
from lanewise.errors import InputError
from lanewise.program.interface import Interface, Ranges, TensorInfo, ranges_text

InputShapes = Mapping[str, Sequence[int | range]]


def input_ranges(interface: Interface, shapes: InputShapes | None) -> dict[str, Ranges]:
    """In the model's order. Inputs with defaults keep them."""
    names, shapes = [info.name for info in interface.inputs], {} if shapes is None else shapes
    if not isinstance(shapes, Mapping):
        raise InputError(f"shapes must be a dict from input name to shape, not {type(shapes).__name__}")
    for name in shapes:
        if name not in names:
            raise InputError(f"the model has no input {name!r}; it takes {', '.join(map(repr, names))}")
    return {info.name: _ranges(info, shapes) for info in interface.inputs}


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
