"""float64 lanes, for tables, and for the few functions whose float32 result must be correctly rounded."""

import struct

from lanewise.codegen.values import Flag, Scalar, Value, Vector
from lanewise.graph.node import FLOAT, INT64

_ROUNDER = 1.5 * 2**52  # adding it rounds to an integer, which lands in the low bits
_ROUNDER_BITS = int.from_bytes(struct.pack(">d", _ROUNDER))


class Doubles(Value):
    """Nothing here fuses or needs more than SSE2 or ARMv7, so every target gives the same bits."""

    __slots__ = ()

    @classmethod
    def widened(cls, x: Vector) -> "Doubles":
        """Of float32 or int32."""
        return cls._cast("fpext" if x.dtype == FLOAT else "sitofp", x)

    @classmethod
    def from_bits(cls, x: Vector) -> "Doubles":
        return cls._cast("bitcast", x)

    @classmethod
    def _cast(cls, instruction: str, x: Vector) -> "Doubles":
        kind = f"<{x.lanes} x double>"
        return cls(x.function, kind, x.function.pure(f"{instruction} {x} to {kind}"))

    @property
    def lanes(self) -> int:
        return int(self.type[1:].split()[0])

    def floats(self) -> Vector:
        ref = self.function.pure(f"fptrunc {self} to <{self.lanes} x float>")
        return Vector(self.function, FLOAT, self.lanes, ref)

    def integers(self) -> Vector:
        """The nearest int64, for sizes below 2**51."""
        ref = self.function.pure(f"bitcast {self + _ROUNDER} to <{self.lanes} x i64>")
        return Vector(self.function, INT64, self.lanes, ref) - _ROUNDER_BITS

    def spread(self, word: Scalar) -> "Doubles":
        """Its value in as many lanes."""
        number = self.function.pure(f"sitofp {word} to double")
        first = self.function.pure(f"insertelement {self.type} poison, double {number}, i32 0")
        picks = f"<{self.lanes} x i32> zeroinitializer"
        return self.named(
            self.function.pure(f"shufflevector {self.type} {first}, {self.type} poison, {picks}")
        )

    def like(self, other: "Doubles | float") -> "Doubles":
        if isinstance(other, Doubles):
            return other
        return self.named(f"splat (double 0x{struct.pack('>d', other).hex().upper()})")

    def _apply(self, operation: str, other: "Doubles | float") -> "Doubles":
        return self.named(self.function.pure(f"{operation} {self}, {self.like(other).ref}"))

    def __add__(self, other: "Doubles | float") -> "Doubles":
        return self._apply("fadd", other)

    def __sub__(self, other: "Doubles | float") -> "Doubles":
        return self._apply("fsub", other)

    def __mul__(self, other: "Doubles | float") -> "Doubles":
        return self._apply("fmul", other)

    def __truediv__(self, other: "Doubles | float") -> "Doubles":
        return self._apply("fdiv", other)

    def multiply_add(self, factor: "Doubles | float", addend: "Doubles | float") -> "Doubles":
        return self * factor + addend

    def compare(self, predicate: str, other: "Doubles | float") -> Flag:
        ref = self.function.pure(f"fcmp {predicate} {self}, {self.like(other).ref}")
        return Flag(self.function, self.type.replace("double", "i1"), ref)

    def replaced(self, where: Flag, other: "Doubles | float") -> "Doubles":
        return self._replaced(where, self.like(other))

    def within(self, limit: float) -> "Doubles":
        """Clipped to -limit and limit. A NaN stays."""
        return self.replaced(self.compare("olt", -limit), -limit).replaced(self.compare("ogt", limit), limit)

    def is_below(self, size: float) -> Flag:
        return self.compare("olt", size) & self.compare("ogt", -size)

    def rounded(self) -> "Doubles":
        """To the nearest integer, for sizes below 2**51."""
        return (self + _ROUNDER) - _ROUNDER

    def floor(self) -> "Doubles":
        """For sizes below 2**51."""
        nearest = self.rounded()
        return nearest.replaced(nearest.compare("ogt", self), nearest - 1.0)

    def power_of_two(self) -> "Doubles":
        """2**self, for integers from -1022 to 1023."""
        kind = self.type.replace("double", "i64")
        bits = self.function.pure(f"bitcast {self + (_ROUNDER + 1023)} to {kind}")
        shifted = self.function.pure(f"shl {kind} {bits}, splat (i64 52)")
        return self.named(self.function.pure(f"bitcast {kind} {shifted} to {self.type}"))
