"""Whether two engines gave the same answer."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.tools.comparing.engines import Arrays

TOLERANCE = 1e-3  # of an output's largest magnitude
FAST_TOLERANCE = 5e-3  # of an output's RMS, for 16-bit products
MOST_SPREADS = 1.5
NUDGES = 12  # copies of the input on which a quantised model is judged
_FLOOR = 1e-6


def difference(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference, as a share of the largest expected magnitude. A match is within TOLERANCE.

    Shapes are not compared, since some engines drop the batch axis. Infinities and NaN must coincide.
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


def rms_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """The RMS of the differences, as a share of that of `expected`. Infinities and NaN must coincide."""
    if found.shape != expected.shape or difference(found, expected) == math.inf:
        return math.inf
    finite = np.isfinite(expected)
    found, expected = found[finite].astype(np.float64), expected[finite].astype(np.float64)
    floor = (
        _FLOOR / TOLERANCE * math.sqrt(max(expected.size, 1))
    )  # an output of nearly zero has few right digits
    return float(np.linalg.norm(found - expected) / max(float(np.linalg.norm(expected)), floor))


def spreads_apart(found: Arrays, expected: Arrays) -> float:
    """The RMS error of one output over several nudged inputs, in spreads.

    A spread is the RMS change of `expected` from one of those inputs to the next. In a quantised model a sum
    near a tie rounds either way, and later layers amplify that. Nudging the input makes the same kind of
    noise, so a correct engine is within MOST_SPREADS.
    """
    ours, theirs = np.array(found, np.float64), np.array(expected, np.float64)
    if ours.shape != theirs.shape or not np.isfinite(ours - theirs).all():
        return math.inf
    error = float(np.linalg.norm(ours - theirs))
    spread = float(np.linalg.norm(np.roll(theirs, 1, axis=0) - theirs))
    # The nudges may not move the reference at all, so some ties may always round the other way.
    if expected[0].dtype.kind in "iu":
        ties = math.sqrt(len(theirs))  # one code for each input
    else:
        ties = 2 * float(min(np.diff(np.unique([ours, theirs])), default=1))  # two quantisation steps
    return error / max(spread, ties, TOLERANCE * float(np.linalg.norm(theirs)))


def check_output(found: Arrays, expected: Arrays, tolerance: float) -> dict[str, Any]:
    """Judge one output, given for the input itself and then for any nudged copies of it."""
    error = difference(found[0], expected[0]) if found[0].shape == expected[0].shape else math.inf
    check = {"shape": found[0].shape, "difference": error, "match": error <= tolerance}
    if len(found) > 1:
        spreads = spreads_apart(found, expected)
        check |= {"spreads": spreads, "match": check["match"] or spreads <= MOST_SPREADS}
    return check


def worst_difference(found: Arrays, expected: Arrays) -> float:
    if len(found) != len(expected):
        return math.inf
    return max(map(difference, found, expected), default=0.0)
