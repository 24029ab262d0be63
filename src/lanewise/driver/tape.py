"""The interpreter of tapes, which shapes/tape.py describes. It returns 0, or 1 to turn the call away.

    int evaluate(word *tape, word *end, int64 *values)

The tape's first word is the number of dimensions, which the caller has put among the values. Those take
64 bits and are aligned to 8 bytes on every target, whatever the size of its words.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lanewise.codegen.linking import EntryBuilder
from lanewise.codegen.numbers import Float64, checked, floor_quotient
from lanewise.codegen.values import Flag, Pointer, Scalar
from lanewise.shapes.tape import LARGEST_EXACT, TapeEntry, TapeOp
from lanewise.targets import Target

_TURNED_AWAY = 1


@dataclass(frozen=True)
class Evaluate:
    is_hot = False  # it runs once for each new shape

    def ir(self, target: Target, symbol: str) -> str:
        k = EntryBuilder(target)
        tape, end, values = k.pointer_parameter(), k.pointer_parameter(), k.pointer_parameter("i64")
        # A shift, because unoptimised ARMv7 code calls a library even to divide by four.
        length = (k.number(end) - k.number(tape)) >> (3 if k.word == "i64" else 2)
        count = [k.load_integer(tape)]
        for position in k.range(1, length, len(TapeEntry._fields), count):
            opcode, left, right = (k.load_integer(tape + position + i) for i in range(3))
            result = values + count[0]
            with k.when(opcode.equals(TapeOp.CONSTANT)):
                k.store_own((left.signed("i64") & 0xFFFF_FFFF) | right.signed("i64") * (1 << 32), result)
            with k.when(opcode.differs(TapeOp.CONSTANT)):
                a, b = k.load_own(values + left), k.load_own(values + right)
                meanings = _on_integers(k, a, b) | _on_floats(k, Float64.of_bits(a), Float64.of_bits(b))
                k.switch(
                    opcode, {op: partial(_apply, k, meaning, result) for op, meaning in meanings.items()}
                )
            count[0] += 1
        return k.finish(symbol)


# An operation gives a number, perhaps with whether it is valid; a float, which must be finite; or a guard.
Meaning = Callable[[], tuple[Scalar, Flag] | Scalar | Float64 | Flag]


def _apply(k: EntryBuilder, meaning: Meaning, result: Pointer) -> None:
    value = meaning()
    if isinstance(value, Float64):
        value = value.bits(), value.is_finite()
    if isinstance(value, tuple):
        k.require(value[1], _TURNED_AWAY)
        value = value[0]
    if isinstance(value, Flag):
        k.require(value, _TURNED_AWAY)
    else:
        k.store_own(value, result)


def _on_integers(k: EntryBuilder, a: Scalar, b: Scalar) -> dict[TapeOp, Meaning]:
    return {
        TapeOp.MULTIPLY: partial(checked, "mul", a, b),
        TapeOp.ADD: partial(checked, "add", a, b),
        TapeOp.FLOOR_DIVIDE: partial(floor_quotient, k, a, b),
        TapeOp.SUBTRACT: partial(checked, "sub", a, b),
        TapeOp.MIN: lambda: k.select(b < a, b, a),
        TapeOp.MAX: lambda: k.select(b > a, b, a),
        TapeOp.LESS: lambda: a < b,
        TapeOp.LESS_EQUAL: lambda: b >= a,
        TapeOp.EQUAL: partial(a.equals, b),
        TapeOp.DIFFERENT: partial(a.differs, b),
        TapeOp.TO_FLOAT: lambda: (
            Float64.of_integer(a).bits(),
            (a + LARGEST_EXACT).within(2 * LARGEST_EXACT + 1),
        ),
    }


def _on_floats(k: EntryBuilder, a: Float64, b: Float64) -> dict[TapeOp, Meaning]:
    return {
        TapeOp.FLOAT_MULTIPLY: partial(a.apply, "fmul", b),
        TapeOp.FLOAT_ADD: partial(a.apply, "fadd", b),
        TapeOp.FLOAT_SUBTRACT: partial(a.apply, "fsub", b),
        TapeOp.FLOAT_DIVIDE: partial(a.apply, "fdiv", b),
        TapeOp.FLOAT_MIN: lambda: Float64.of_bits(k.select(b.compare("olt", a), b.bits(), a.bits())),
        TapeOp.FLOAT_MAX: lambda: Float64.of_bits(k.select(b.compare("ogt", a), b.bits(), a.bits())),
        TapeOp.FLOAT_LESS: partial(a.compare, "olt", b),
        TapeOp.FLOAT_LESS_EQUAL: partial(a.compare, "ole", b),
        TapeOp.FLOAT_EQUAL: partial(a.compare, "oeq", b),
        TapeOp.FLOAT_DIFFERENT: partial(a.compare, "une", b),
        TapeOp.FLOAT_FLOOR: a.floor,
        TapeOp.FLOAT_TO_FLOAT32: a.in_float32,
        TapeOp.FLOAT_BITS: a.bits,
    }
