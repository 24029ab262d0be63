"""Comparisons of extents and shapes that put as few guards on a plan as they can."""

import math

from lanewise.shapes.sizes import Dim, Shape, Size, always_equal, fixed, follows_count


def equal_unless_counted(a: Dim, b: Dim) -> bool:
    """`==`, for a shortcut that it is always right not to take. It puts no guard on a count."""
    return always_equal(a, b) if follows_count(a) or follows_count(b) else a == b


def kept_axis(old: Shape, axis: int, new: Shape) -> int | None:
    """Where an axis is found after a reshape, if it survives whole."""
    before = math.prod(old[:axis])
    product: Dim = 1
    for position, extent in enumerate(new):
        if (
            isinstance(extent, Size) == isinstance(old[axis], Size)
            and extent == old[axis]
            and product == before
        ):
            return position
        product *= extent
    return None


def same_shape(a: Shape, b: Shape) -> bool:
    """Equal, and not just because a dynamic extent happens to be one where the other broadcasts."""
    if len(a) != len(b):
        return False
    pairs = list(zip(a, b, strict=True))
    if any(
        not (isinstance(x, Size) or isinstance(y, Size)) and x != y for x, y in pairs
    ):  # first, since it needs no guard
        return False
    return (
        not any(isinstance(x, Size) != isinstance(y, Size) and 1 in (fixed(x), fixed(y)) for x, y in pairs)
        and a == b
    )
