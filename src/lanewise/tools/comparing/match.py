"""Whether two engines gave the same answer."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.tools.comparing.engines import Arrays

TOLERANCE = 1e-3  # of an output's largest magnitude
MOST_SPREADS = 1.5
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


def spreads_apart(found: Arrays, expected: Arrays) -> float:
    """One output on inputs that barely differ: the RMS error, over the RMS change of `expected` among them.

    In a quantised model a sum near a tie rounds either way, and later layers carry that on. The same noise
    moves the reference from one input to the next, so a right engine is within MOST_SPREADS.
    """
    ours, theirs = np.array(found, np.float64), np.array(expected, np.float64)
    if ours.shape != theirs.shape or not np.isfinite(ours - theirs).all():
        return math.inf
    error, spread = (np.linalg.norm(other - theirs) for other in (ours, np.roll(theirs, 1, axis=0)))
    # A reference that stands still is allowed a tie in each integer result, or a few in all the float ones.
    gaps = np.diff(np.unique([ours, theirs]))
    ties = math.sqrt(len(theirs)) if expected[0].dtype.kind in "iu" else 2 * min(gaps, default=1)
    return float(error / max(spread, ties, TOLERANCE * np.linalg.norm(theirs)))


def worst_difference(found: Arrays, expected: Arrays) -> float:
    if len(found) != len(expected):
        return math.inf
    return max(map(difference, found, expected), default=0.0)
