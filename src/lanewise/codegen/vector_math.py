"""Vector code for elementwise expressions. Nothing here may become a call into a maths library."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

from lanewise.codegen.doubles import Doubles
from lanewise.codegen.values import Flag, Vector
from lanewise.graph.expression import Expression, call
from lanewise.targets import Target

Lanes = TypeVar("Lanes", Vector, Doubles)

_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 0.693359375  # few enough bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, which lands in the low bits

# Minimax fits. 2**f = (f*f + b*f + a) / (f*f - b*f + a) within 5e-7 for |f| <= 0.5.
_EXP2_A, _EXP2_B = 25.0391115, 8.67784051
# erf(x) = x * P(x*x) / Q(x*x) within 2e-8 for |x| <= 3.9.
_ERF_P = (1.12837915, 0.189668963, 0.0526683419, 0.00373843201, 0.00028506309, 2.0664425e-06)
_ERF_Q = (1.0, 0.501422524, 0.113819821, 0.0149144491, 0.00115739513, 3.82697506e-05)
# The normal distribution's tail beyond x is 1 / P(x)**16, within 3e-7 / max(x, 0.5).
_TAIL_P = (
    1.04427385,
    0.0520729199,
    0.0220889393,
    0.00340065709,
    5.74424594e-05,
    4.46967606e-05,
    6.44785405e-06,
)


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def _split_exponent(x: Vector, bias: int = 127) -> tuple[Vector, Vector]:
    """r and 2**(n + bias - 127), where x = n * ln 2 + r."""
    rounded = x.multiply_add(_LOG2_E, _ROUNDER + bias)
    n = rounded - (_ROUNDER + bias)
    return n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x)), rounded.bits(("shl", 23))


def _exp(x: Vector) -> Vector:
    # Halving the power of two keeps it finite for the largest results.
    rest, half_power = _split_exponent(x.at_least(-87.5).at_most(89.0), bias=126)
    return _polynomial(rest, [2 / math.factorial(n) for n in range(7)]) * half_power


def _sigmoid(x: Vector) -> Vector:
    """1 / (1 + 2**t), with the fraction of 2**t as a ratio so that one division serves both."""
    t = (x * -_LOG2_E).at_least(-127.0).at_most(128.0)
    rounded = t + (_ROUNDER + 127)
    f = t - (rounded - (_ROUNDER + 127))
    above, below = (f + _EXP2_B).multiply_add(f, _EXP2_A), (f - _EXP2_B).multiply_add(f, _EXP2_A)
    return below / rounded.bits(("shl", 23)).multiply_add(above, below)


def _tanh(x: Vector) -> Vector:
    """From exp(r) = (even + odd) / (even - odd), arranged so that nothing cancels near zero."""
    rest, power = _split_exponent((x + x).at_least(-20.0).at_most(20.0))
    even, odd = _polynomial(rest * rest, (1, 1 / 10)), rest * _polynomial(rest * rest, (1 / 2, 1 / 120))
    less, more = power - 1.0, power + 1.0
    return less.multiply_add(even, more * odd) / more.multiply_add(even, less * odd)


def _erf(x: Vector) -> Vector:
    x = x.at_least(-4.1).at_most(4.1)  # here the fit is safely above 1, so the tails are exactly -1 and 1
    return (x * _polynomial(x * x, _ERF_P) / _polynomial(x * x, _ERF_Q)).at_least(-1.0).at_most(1.0)


def _gelu(x: Vector) -> Vector:
    """max(x, 0) - |x| * tail(|x|). Far from zero the power overflows, so the result is exactly x or 0."""
    size = x.at_most(100.0).call("fabs")
    power = _polynomial(size, _TAIL_P)
    for _ in range(4):
        power *= power
    return x.at_least(0.0) - size / power


def _log_in(convert: Callable[[Vector], Lanes], x: Vector, terms: int) -> Lanes:
    root_half = 0x3F3504F3  # mantissas are taken from sqrt(1/2) to sqrt(2)
    exponent = convert(x.bits(("sub", root_half), ("ashr", 23), as_number=True))
    mantissa = convert(x.bits(("sub", root_half), ("and", 0x7FFFFF), ("add", root_half)))
    s = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(s * s, [2 / (2 * n + 1) for n in range(terms)])
    result = exponent.multiply_add(math.log(2), s * series)
    result = result.replaced(x.compare("ueq", math.inf), convert(x)).replaced(
        x.compare("oeq", 0.0), -math.inf
    )
    return result.replaced(x < 0.0, math.nan)


def _log(x: Vector) -> Vector:
    return _log_in(lambda same: same, x, terms=5)


def _double_exp(x: Doubles) -> Doubles:
    x = x.within(200.0)  # far beyond the range of float32
    n = (x * _LOG2_E).rounded()
    return _polynomial(x - n * math.log(2), [1 / math.factorial(i) for i in range(11)]) * n.power_of_two()


def _round(x: Vector) -> Vector:
    size = x.call("fabs")
    return x.replaced(size < 2.0**23, ((size + 2.0**23) - 2.0**23).call("copysign", x))


def _floor(x: Vector) -> Vector:
    nearest = _round(x)
    return nearest.replaced(nearest > x, nearest - 1.0)


def _floor_div(a: Vector, b: Vector) -> Vector:
    """Of the true quotient: in float32, 1 / 0.1 would round up to 10."""
    quotient = Doubles.widened(a) / Doubles.widened(b)
    nearest = quotient.rounded()
    floor = nearest.replaced(nearest.compare("ogt", quotient), nearest - 1.0).narrowed(a)
    return floor.replaced(floor.call("fabs") > 2.0**50, quotient.narrowed(a))


def _mod(a: Vector, b: Vector) -> Vector:
    """Exact, with the sign of `b`. Each round removes 28 bits of the quotient, so no product is rounded."""
    rest, divisor = Doubles.widened(a), Doubles.widened(b)
    finite = divisor.within(2.0**200)
    reciprocal = finite.like(1.0) / finite
    for shift in range(252, -1, -28):
        rest -= (rest * (reciprocal * 2.0**-shift)).rounded() * (finite * 2.0**shift)
    return rest.replaced((rest * divisor).compare("olt", 0.0), rest + divisor).narrowed(a)


def _pow(base: Vector, exponent: Vector) -> Vector:
    """In float64, so that a result that float32 can hold, such as 2**15 or 9**1.5, is exact."""
    log = _log_in(Doubles.widened, base.call("fabs"), terms=8)
    size = _double_exp(Doubles.widened(exponent) * log).narrowed(base)
    whole, half = _round(exponent).compare("oeq", exponent), exponent * 0.5
    signed = size.replaced(_round(half).compare("one", half), -size)
    result = size.replaced(base < 0.0, base.like(math.nan).replaced(whole, signed))
    return result.replaced(exponent.compare("oeq", 0.0) | base.compare("oeq", 1.0), 1.0)


_FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "add": Vector.__add__,
    "sub": Vector.__sub__,
    "mul": Vector.__mul__,
    "div": Vector.__truediv__,
    "floor_div": _floor_div,
    "mod": _mod,
    "pow": _pow,
    "max": Vector.at_least,
    "min": Vector.at_most,
    "neg": Vector.__neg__,
    "abs": lambda x: x.call("fabs"),
    "sqrt": lambda x: x.call("sqrt"),
    "exp": _exp,
    "log": _log,
    "erf": _erf,
    "gelu": _gelu,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "floor": _floor,
    "round": _round,
    "saturate": lambda x, low, high: (low.at_least(x).at_most(high) + _ROUNDER) - _ROUNDER,
    "piecewise": lambda x, knot, below, above: above.replaced(x < knot, below),
    "strict_add": Vector.__add__,
    "strict_sub": Vector.__sub__,
    "strict_mul": Vector.__mul__,
    "strict_div": Vector.__truediv__,
}
_ROUNDING_INTRINSICS = {"floor": "floor", "round": "roundeven"}
_COMPARISONS = {"less": "olt", "less_equal": "ole", "equal": "oeq"}


@cache
def _lone_products(expression: Expression) -> frozenset[Expression]:
    uses = Counter(operand for term in expression.terms() for operand in term.operands)
    return frozenset(term for term, count in uses.items() if term.function == "mul" and count == 1)


def evaluate(expression: Expression, arguments: Sequence[Vector], target: Target) -> Vector:
    """Products fuse with sums here, not in LLVM, so that every tile of a kernel rounds alike."""

    def condition(term: Expression) -> Flag:
        if term.function in _COMPARISONS:
            return value(term.operands[0]).compare(_COMPARISONS[term.function], value(term.operands[1]))
        return value(term).compare("une", 0.0)

    @cache
    def value(term: Expression) -> Vector:
        name, operands, zero = term.function, term.operands, arguments[0].like(0.0)
        if not operands:
            return arguments[int(term.number)] if name == "argument" else zero.like(term.number)
        if name in _COMPARISONS:
            return zero.replaced(condition(term), 1.0)
        if name == "where":
            return value(operands[2]).replaced(condition(operands[0]), value(operands[1]))
        if name == "saturate" and target.rounds:
            x, low, high = map(value, operands)
            return low.at_least(x).at_most(high).call("roundeven")
        if name in _ROUNDING_INTRINSICS and target.rounds:
            return value(operands[0]).call(_ROUNDING_INTRINSICS[name])
        for product, addend in (operands, operands[::-1]) if name == "add" else ():
            if product in _lone_products(expression):
                return value(product.operands[0]).multiply_add(value(product.operands[1]), value(addend))
        return _FUNCTIONS[name](*map(value, operands))

    return value(expression)


@cache
def in_low_bits(codes: Expression) -> Expression:
    """For a formula that gives codes: one whose float32 result has them in its low bits, unconverted."""
    if codes.function == "saturate":
        x, low, high = codes.operands
        return call("strict_add", call("min", call("max", low, x), high), _ROUNDER)
    centred, zero = codes.operands
    return call("strict_add", in_low_bits(centred), zero)
