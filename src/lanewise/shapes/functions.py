"""What can be done with sizes: each function's value in the call that is being planned, and its opcodes."""

import ctypes
import math
import operator
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise.shapes.tape import TapeOp


class SizeFunction(NamedTuple):
    value: Callable[[Any, Any], Any]
    on_integers: TapeOp | None
    on_floats: TapeOp | None


def float64_bits(number: float) -> int:
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


FUNCTIONS = {
    "+": SizeFunction(operator.add, TapeOp.ADD, TapeOp.FLOAT_ADD),
    "-": SizeFunction(operator.sub, TapeOp.SUBTRACT, TapeOp.FLOAT_SUBTRACT),
    "*": SizeFunction(operator.mul, TapeOp.MULTIPLY, TapeOp.FLOAT_MULTIPLY),
    "/": SizeFunction(operator.truediv, None, TapeOp.FLOAT_DIVIDE),
    "//": SizeFunction(operator.floordiv, TapeOp.FLOOR_DIVIDE, None),
    "min": SizeFunction(min, TapeOp.MIN, TapeOp.FLOAT_MIN),
    "max": SizeFunction(max, TapeOp.MAX, TapeOp.FLOAT_MAX),
    "floor": SizeFunction(lambda x, _: math.floor(x), None, TapeOp.FLOAT_FLOOR),
    "float32": SizeFunction(lambda x, _: ctypes.c_float(x).value, None, TapeOp.FLOAT_TO_FLOAT32),
    "bits": SizeFunction(lambda x, _: float64_bits(x), None, TapeOp.FLOAT_BITS),
    # Guards.
    "<": SizeFunction(operator.lt, TapeOp.LESS, TapeOp.FLOAT_LESS),
    "<=": SizeFunction(operator.le, TapeOp.LESS_EQUAL, TapeOp.FLOAT_LESS_EQUAL),
    "==": SizeFunction(operator.eq, TapeOp.EQUAL, TapeOp.FLOAT_EQUAL),
    "!=": SizeFunction(operator.ne, TapeOp.DIFFERENT, TapeOp.FLOAT_DIFFERENT),
}
