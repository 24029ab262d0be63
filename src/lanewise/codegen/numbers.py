"""Single int64 and float64 numbers, with Python's arithmetic where its result fits.

A 32-bit target has no instruction to divide an int64 or to convert one, and there is no library to call.
"""

import math

from lanewise.codegen.builder import Builder
from lanewise.codegen.values import Flag, Scalar, Value, choose, ref_of
from lanewise.shapes.functions import float64_bits

_LEAST = -(1 << 63)
_HIGH_UNIT = 1 << 32  # what a one in the upper half of an int64 is worth


def checked(operation: str, a: Scalar, b: Scalar) -> tuple[Scalar, Flag]:
    """The result of add, sub or mul, and whether it fits."""
    function, pair = a.function, "{i64, i1}"
    if operation == "mul" and function.is_wasm:
        return _product_by_division(a, b)
    name = f"llvm.s{operation}.with.overflow.i64"
    both = function.pure(function.intrinsic(pair, name, (a.type, a.ref), (b.type, b.ref)))
    result, overflows = (function.pure(f"extractvalue {pair} {both}, {i}") for i in range(2))
    return a.named(result), ~Flag(function, "i1", overflows)


def _product_by_division(a: Scalar, b: Scalar) -> tuple[Scalar, Flag]:
    """For WebAssembly, where LLVM would call a library. A product that wrapped does not divide back."""
    product, could_trap = a.named(a.function.pure(f"mul {a}, {b.ref}")), (a + 1).within(2)
    quotient = a.named(a.function.pure(f"sdiv {product}, {ref_of(choose(could_trap, 1, a))}"))
    return product, a.equals(0) | (could_trap & b.differs(_LEAST)) | (~could_trap & quotient.equals(b))


def floor_quotient(k: Builder, a: Scalar, b: Scalar) -> tuple[Scalar, Flag]:
    """And whether there is one. The processor would trap on the others, so they divide by 1."""
    is_valid = b.differs(0) & (a.differs(_LEAST) | b.differs(-1))
    divisor = k.select(is_valid, b, 1)
    if k.word == "i64":
        quotient = a.named(a.function.pure(f"sdiv {a}, {divisor.ref}"))
    else:
        size = _long_division(k, _negated(a, a < 0), _negated(divisor, divisor < 0))
        quotient = _negated(_negated(size, a < 0), divisor < 0)
    remainder = a - quotient * divisor
    is_rounded_up = ((remainder < 0) & (divisor > 0)) | ((remainder > 0) & (divisor < 0))
    return quotient - _as_number(is_rounded_up), is_valid


def _long_division(k: Builder, dividend: Scalar, divisor: Scalar) -> Scalar:
    """Of unsigned numbers up to 2**63. The quotient's bits move in as the dividend's move out."""
    state = [dividend.named("0"), dividend]
    for _ in k.range(0, 64, carry=state):
        remainder, bits = (state[0] + state[0]) | (state[1] >> 63), state[1] + state[1]
        fits = ~remainder.within(divisor)
        state[:] = k.select(fits, remainder - divisor, remainder), bits | _as_number(fits)
    return state[1]


def _negated(number: Scalar, where: Flag) -> Scalar:
    result = choose(where, 0 - number, number)
    assert isinstance(result, Scalar)
    return result


def _as_number(flag: Flag) -> Scalar:
    return Scalar(flag.function, "i64", flag.function.pure(f"zext {flag} to i64"))


class Float64(Value):
    __slots__ = ()

    @classmethod
    def of_bits(cls, bits: Scalar) -> "Float64":
        return cls(bits.function, "double", bits.function.pure(f"bitcast {bits} to double"))

    @classmethod
    def of_integer(cls, number: Scalar) -> "Float64":
        if number.function.word == "i64":
            return cls._converted("sitofp", number)
        # Both halves convert exactly, so only their sum rounds.
        high = cls._converted("sitofp", (number >> 32).resized("i32"))
        return high._scaled(_HIGH_UNIT).apply("fadd", cls._converted("uitofp", number.resized("i32")))

    @classmethod
    def _converted(cls, instruction: str, number: Scalar) -> "Float64":
        return cls(number.function, "double", number.function.pure(f"{instruction} {number} to double"))

    def _scaled(self, factor: float) -> "Float64":
        return self.apply("fmul", self.named(f"0x{float64_bits(factor):016X}"))

    def _to_integer(self, instruction: str, kind: str) -> Scalar:
        return Scalar(self.function, kind, self.function.pure(f"{instruction} {self} to {kind}"))

    def _truncated(self) -> Scalar:
        """Undefined if it does not fit."""
        if self.function.word == "i64":
            return self._to_integer("fptosi", "i64")
        size = Float64.of_bits(self.bits() & ~_LEAST)
        high = size._scaled(1 / _HIGH_UNIT)._to_integer("fptoui", "i32")
        rest = size.apply("fsub", Float64._converted("uitofp", high)._scaled(_HIGH_UNIT))  # exact
        low = rest._to_integer("fptoui", "i32")
        return _negated(low.resized("i64") + high.resized("i64") * _HIGH_UNIT, self.bits() < 0)

    def bits(self) -> Scalar:
        return Scalar(self.function, "i64", self.function.pure(f"bitcast {self} to i64"))

    def apply(self, instruction: str, other: "Float64") -> "Float64":
        return self.named(self.function.pure(f"{instruction} {self}, {other.ref}"))

    def compare(self, predicate: str, other: "Float64") -> Flag:
        return Flag(self.function, "i1", self.function.pure(f"fcmp {predicate} {self}, {other.ref}"))

    def _is_below(self, size: float) -> Flag:
        """NaN is not."""
        return (self.bits() & ~_LEAST) < float64_bits(size)

    def is_finite(self) -> Flag:
        return self._is_below(math.inf)

    def in_float32(self) -> "Float64":
        narrow = self.function.pure(f"fptrunc {self} to float")
        return self.named(self.function.pure(f"fpext float {narrow} to double"))

    def floor(self) -> tuple[Scalar, Flag]:
        """And whether it fits."""
        truncated = self._truncated()
        is_above = self.compare("olt", Float64.of_integer(truncated))
        return truncated - _as_number(is_above), self._is_below(-float(_LEAST)) | self.bits().equals(
            float64_bits(_LEAST)
        )
