"""Vector code for the primitives on int32 and int64. Nothing here may trap or become a library call."""

from collections.abc import Callable

import numpy as np

from lanewise.codegen.values import Vector
from lanewise.graph.expression import SPLIT_MIX_ROUNDS, SPLIT_MIX_STEP
from lanewise.graph.node import FLOAT, INT32, INT64
from lanewise.targets import Target


def _magnitude(x: Vector) -> Vector:
    return x.replaced(x < 0, -x)


def _long_division(a: Vector, b: Vector) -> Vector:
    """Of magnitudes, a bit at a time, for processors that cannot divide."""
    unsigned, bits = np.dtype(f"u{a.dtype.itemsize}"), 8 * a.dtype.itemsize
    digits, divisor = a.bitcast(unsigned), b.bitcast(unsigned)
    rest = digits.like(0)
    for _ in range(bits):  # the quotient's bits come in at the bottom as the dividend's leave at the top
        rest, digits = (rest << 1) | (digits >> bits - 1), digits << 1
        fits = rest.compare("uge", divisor)
        rest, digits = rest.replaced(fits, rest - divisor), digits.replaced(fits, digits | 1)
    return digits.bitcast(a.dtype)


def _quotient(a: Vector, b: Vector, target: Target) -> Vector:
    """Rounded towards zero. Dividing magnitudes spares the trap of the lowest number over -1."""
    a, b = a.frozen(), b.frozen()
    by_zero = b.compare("eq", 0)
    divide = Vector.unsigned_quotient if target.architecture.word_bits == 64 else _long_division
    size = divide(_magnitude(a), _magnitude(b).replaced(by_zero, 1))
    return size.replaced((a ^ b) < 0, -size).replaced(by_zero, 0)


def _remainder(a: Vector, b: Vector, target: Target) -> Vector:
    return (a - _quotient(a, b, target) * b).replaced(b.compare("eq", 0), 0)


def _floor_div(a: Vector, b: Vector, target: Target) -> Vector:
    quotient, rest = _quotient(a, b, target), _remainder(a, b, target)
    return quotient.replaced(rest.is_nonzero() & ((rest ^ b) < 0), quotient - 1)


def _mod(a: Vector, b: Vector, target: Target) -> Vector:
    rest = _remainder(a, b, target)
    return rest.replaced(rest.is_nonzero() & ((rest ^ b) < 0), rest + b)


def _power(base: Vector, exponent: Vector) -> Vector:
    power, square = base.like(1), base
    for bit in range(8 * base.dtype.itemsize - 1):
        power, square = power.replaced((exponent & 1 << bit).is_nonzero(), power * square), square * square
    return power.replaced((exponent < 0) & _magnitude(base).compare("ne", 1), 0)


def _split_mix(seed: Vector, position: Vector) -> Vector:
    bits = (seed + position * SPLIT_MIX_STEP).bitcast(np.dtype(np.uint64))
    for shift, factor in SPLIT_MIX_ROUNDS:
        bits = (bits ^ bits >> shift) * factor
    return bits.bitcast(INT64)


def wide_to_float(x: Vector) -> Vector:
    """int64 by way of int32, correctly rounded: the last bit that is kept stands for all that are dropped."""
    size = _magnitude(x).bitcast(np.dtype(np.uint64))
    scale = x.converted(INT32).converted(FLOAT).like(1.0)
    for least_bits, dropped in ((46, 20), (37, 11), (31, 6)):
        is_long, shorter = size > (1 << least_bits) - 1, size >> dropped
        shorter = shorter.replaced((size & (1 << dropped) - 1).is_nonzero(), shorter | 1)
        size, scale = size.replaced(is_long, shorter), scale.replaced(is_long, scale * 2.0**dropped)
    return size.converted(INT32).converted(FLOAT) * scale.replaced(x < 0, -scale)


def float_to_wide(x: Vector) -> Vector:
    """To int64 by way of int32, 21 bits at a time. It must fit."""
    parts = []
    for shift in (42, 21, 0):
        digits = (x * 2.0**-shift).converted(INT32)
        x -= digits.converted(FLOAT) * 2.0**shift
        parts.append(digits.converted(INT64) << shift)
    return parts[0] + parts[1] + parts[2]


DIVISIONS: dict[str, Callable[[Vector, Vector, Target], Vector]] = {
    "div": _quotient,
    "fmod": _remainder,
    "floor_div": _floor_div,
    "mod": _mod,
}
FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "add": Vector.__add__,
    "sub": Vector.__sub__,
    "mul": Vector.__mul__,
    "pow": _power,
    "max": Vector.at_least,
    "min": Vector.at_most,
    "neg": Vector.__neg__,
    "abs": _magnitude,
    "and": Vector.__and__,
    "or": Vector.__or__,
    "xor": Vector.__xor__,
    "split_mix": _split_mix,
}
COMPARISONS = {"less": "slt", "less_equal": "sle", "equal": "eq"}
