"""Whether two engines gave the same answer."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.racing.engines import Arrays

TOLERANCE = 1e-3  # of an output's largest magnitude
_FLOOR = 1e-6


def difference(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference, as a share of the largest expected magnitude. A match is within TOLERANCE.

    Shapes are not compared, since some engines drop the batch axis. Infinities and NaN must be in the same
    places.
    """
    if found.size != expected.size:
        return math.inf
    found, expected = found.ravel().astype(np.float64), expected.ravel().astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    error = np.abs(found[finite] - expected[finite]).max(initial=0)
    scale = np.abs(expected[finite]).max(initial=0) + _FLOOR / TOLERANCE
    return float(error / scale) if np.isfinite(error) else math.inf


def worst_difference(found: Arrays, expected: Arrays) -> float:
    if len(found) != len(expected):
        return math.inf
    return max(map(difference, found, expected), default=0.0)
