"""Single int64 and float64 numbers, with Python's arithmetic where its result fits. For 64-bit targets."""

import math

from lanewise.codegen.values import Flag, Scalar, Value, choose
from lanewise.shapes.functions import float64_bits

_LEAST = -(1 << 63)


def checked(operation: str, a: Scalar, b: Scalar) -> tuple[Scalar, Flag]:
    """The result of add, sub or mul, and whether it fits."""
    function, pair = a.function, "{i64, i1}"
    name = f"llvm.s{operation}.with.overflow.i64"
    both = function.pure(function.intrinsic(pair, name, (a.type, a.ref), (b.type, b.ref)))
    result, overflows = (function.pure(f"extractvalue {pair} {both}, {i}") for i in range(2))
    return a.named(result), ~Flag(function, "i1", overflows)


def floor_quotient(a: Scalar, b: Scalar) -> tuple[Scalar, Flag]:
    """And whether there is one. The processor would trap on the others, so they divide by 1."""
    is_valid = b.differs(0) & (a.differs(_LEAST) | b.differs(-1))
    divisor = choose(is_valid, b, 1)
    assert isinstance(divisor, Scalar)
    quotient = a.named(a.function.pure(f"sdiv {a}, {divisor.ref}"))
    remainder = a - quotient * divisor
    is_rounded_up = ((remainder < 0) & (divisor > 0)) | ((remainder > 0) & (divisor < 0))
    return quotient - _as_number(is_rounded_up), is_valid


def _as_number(flag: Flag) -> Scalar:
    return Scalar(flag.function, "i64", flag.function.pure(f"zext {flag} to i64"))


class Float64(Value):
    __slots__ = ()

    @classmethod
    def of_bits(cls, bits: Scalar) -> "Float64":
        return cls(bits.function, "double", bits.function.pure(f"bitcast {bits} to double"))

    @classmethod
    def of_integer(cls, number: Scalar) -> "Float64":
        return cls(number.function, "double", number.function.pure(f"sitofp {number} to double"))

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
        truncated = Scalar(self.function, "i64", self.function.pure(f"fptosi {self} to i64"))
        is_above = self.compare("olt", Float64.of_integer(truncated))
        return truncated - _as_number(is_above), self._is_below(-float(_LEAST)) | self.bits().equals(
            float64_bits(_LEAST)
        )
