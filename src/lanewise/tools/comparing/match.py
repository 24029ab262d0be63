"""Whether two engines gave the same answer. Each part of an output is judged on its own scale."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.tools.comparing.engines import Arrays
from lanewise.tools.comparing.parts import OutputPart, parts_of

Measure = Callable[[NDArray[Any]], float]

TOLERANCE = 1e-3  # of a part's largest magnitude
FAST_TOLERANCE = 5e-3  # of a part's RMS, for 16-bit products
MOST_SPREADS = 1.5
NUDGES = 12  # copies of the input on which a quantised model is judged
# Values near zero have few right digits, so a scale is at least this, and this share of the whole output's.
_LEAST_SCALE = 1e-3
_LEAST_FAST_SCALE = 0.1  # 16-bit products leave fewer still in a small probability, as in a mask's background


def difference(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference, as a share of the largest expected magnitude in the same part.

    Shapes are not compared, since some engines drop the batch axis. Infinities and NaN must coincide.
    """
    return _worst_part(_largest, found, expected, _LEAST_SCALE) if found.size == expected.size else math.inf


def rms_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """The RMS of the differences, as a share of that of `expected`, in the part where that is worst."""
    return (
        _worst_part(_rms, found, expected, _LEAST_FAST_SCALE) if found.shape == expected.shape else math.inf
    )


def whole_rms_error(found: NDArray[Any], expected: NDArray[Any]) -> float:
    return rms_error(found.ravel(), expected.ravel()) if found.shape == expected.shape else math.inf


def _worst_part(size_of: Measure, found: NDArray[Any], expected: NDArray[Any], least_scale: float) -> float:
    """`least_scale` is that of a part, and shrinks with the whole output if that is below 1."""
    found, expected = found.reshape(expected.shape).astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    specials_agree = np.array_equal(found[~finite], expected[~finite], equal_nan=True)
    if not specials_agree or not np.isfinite(found[finite]).all():
        return math.inf
    found, expected = np.where(finite, found, 0), np.where(finite, expected, 0)
    whole = size_of(expected)
    least = max(_LEAST_SCALE * max(whole, 1), least_scale * min(whole, 1))
    errors = found - expected
    return max(
        size_of(errors[part]) / max(size_of(expected[part]), least) for part in parts_of(found, expected)
    )


def _largest(values: NDArray[Any]) -> float:
    return float(np.abs(values).max(initial=0))


def _rms(values: NDArray[Any]) -> float:
    return float(np.linalg.norm(values)) / math.sqrt(max(values.size, 1))


def spreads_apart(found: Arrays, expected: Arrays) -> float:
    """The RMS error of one output over several nudged inputs, in spreads, in the part where it is worst.

    A spread is the RMS change of `expected` from one of those inputs to the next. In a quantised model a sum
    near a tie rounds either way, and later layers amplify that. Nudging the input makes the same kind of
    noise, so a correct engine is within MOST_SPREADS.
    """
    ours, theirs = np.array(found, np.float64), np.array(expected, np.float64)
    if ours.shape != theirs.shape or not np.isfinite(ours - theirs).all():
        return math.inf
    # The nudges may not move the reference at all, so some ties may always round the other way.
    if expected[0].dtype.kind in "iu":
        ties = math.sqrt(len(theirs))  # one code for each input
    else:
        ties = 2 * float(min(np.diff(np.unique([ours, theirs])), default=1))  # two quantisation steps

    def in_spreads(part: OutputPart) -> float:
        values, wanted = ours[:, *part], theirs[:, *part]
        spread = float(np.linalg.norm(np.roll(wanted, 1, axis=0) - wanted))
        least = max(ties, TOLERANCE * float(np.linalg.norm(wanted)))
        return float(np.linalg.norm(values - wanted)) / max(spread, least)

    return max(map(in_spreads, parts_of(np.abs(ours).max(axis=0), np.abs(theirs).max(axis=0))))


def check_output(found: Arrays, expected: Arrays, tolerance: float, zero_point: int = 0) -> dict[str, Any]:
    """Judge one output, given for the input itself and then for any nudged copies of it."""
    are_indices = expected[0].dtype in (np.int32, np.int64)  # or counts: being near is not being right
    if zero_point and expected[0].dtype.kind in "iu":  # a value's magnitude is its distance from that
        found, expected = ([values.astype(np.int64) - zero_point for values in x] for x in (found, expected))
    if found[0].shape != expected[0].shape:
        error = math.inf
    elif are_indices:
        error = _largest(found[0].astype(np.float64) - expected[0])
    else:
        error = difference(found[0], expected[0])
    check = {"shape": found[0].shape, "difference": error, "match": error <= tolerance}
    if len(found) > 1:
        spreads = spreads_apart(found, expected)
        check |= {"spreads": spreads, "match": check["match"] or spreads <= MOST_SPREADS}
    return check


def worst_difference(found: Arrays, expected: Arrays) -> float:
    if len(found) != len(expected):
        return math.inf
    return max(map(difference, found, expected), default=0.0)
