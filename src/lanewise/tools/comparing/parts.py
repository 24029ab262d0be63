"""Divides an output into parts of different scale, such as a detector's boxes and its scores."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

OutputPart = tuple[slice | NDArray[np.intp], ...]  # an index into the output

_LEAST_GAP = 4
_LEAST_ODDS = 1e4  # against a gap's being chance


def parts_of(found: NDArray[Any], expected: NDArray[Any]) -> Iterator[OutputPart]:
    """The whole output, and along each axis the slices that lie below a gap in magnitude. All must be finite.

    A slice alone is not a part: one that is near zero by chance, as after a ReLU, still has the rounding
    errors of its neighbours. Chance puts n values all g times below the rest about once in g ** n.
    """
    yield (slice(None),) * expected.ndim
    if expected.size == 0 or sum(extent > 1 for extent in expected.shape) < 2:
        return  # the values of a vector are of one kind
    magnitudes = np.maximum(np.abs(found), np.abs(expected))
    for axis in range(expected.ndim):
        others = tuple(other for other in range(expected.ndim) if other != axis)
        largest, counts = magnitudes.max(others), np.count_nonzero(magnitudes, others)
        order = np.argsort(largest)
        order = order[largest[order] > 0]
        gaps, counts_below = np.diff(np.log(largest[order])), np.cumsum(counts[order])[:-1]
        is_real = (gaps >= math.log(_LEAST_GAP)) & (gaps * counts_below >= math.log(_LEAST_ODDS))
        for last in np.flatnonzero(is_real):
            yield (*[slice(None)] * axis, np.flatnonzero(largest <= largest[order[last]]))
