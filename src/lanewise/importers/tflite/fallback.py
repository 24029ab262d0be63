"""TFLite's operators that run in NumPy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.limits import applying, check_shape, in_force
from lanewise.graph.node import FLOAT, INT32, Array, DType
from lanewise.importers.rules.by_meaning import by_meaning
from lanewise.importers.rules.interpreting import Interpreted
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Operands, type_of
from lanewise.importers.tflite import movement
from lanewise.importers.tflite.operation import Inserted
from lanewise.importers.tflite.quantised import INSERTED_RULES

COMPLEX: DType = np.dtype(np.complex64)
_MOVING = movement.RULES | {Inserted.COPY: INSERTED_RULES[Inserted.COPY]}
_OF_COMPLEX = ("COMPLEX_ABS", "REAL", "IMAG")


class NumPyFunction(NamedTuple):
    run: Callable[..., Array]  # given the operation, and then an array for each input
    inputs: int
    types: frozenset[DType]  # of the first input
    result: DType | None = None  # if not that of the last input


def _spectrum(op: Operation, x: Array, lengths: Array) -> Array:
    """The last two axes are cut or padded to `lengths`. Like LiteRT, it computes in float64."""
    sizes = lengths.ravel().tolist()
    if x.ndim < 2 or lengths.dtype != INT32 or len(sizes) != 2 or min(sizes) < 1:
        raise ModelError(f"cannot transform shape {x.shape} at lengths {sizes}")
    check_shape((*x.shape[:-2], *sizes), np.dtype(np.complex128).itemsize)
    rows = np.fft.rfft(x[..., : sizes[0], :].astype(np.float64), sizes[1])
    return rows if rows.shape[-2] == sizes[0] == 1 else np.fft.fft(rows, sizes[0], axis=-2)


def _elementwise(function: Callable[..., Array]) -> Callable[..., Array]:
    def run(op: Operation, *arrays: Array) -> Array:
        check_shape(np.broadcast_shapes(*[array.shape for array in arrays]), arrays[0].itemsize)
        return function(*arrays)

    return run


FUNCTIONS = {
    "BITWISE_XOR": NumPyFunction(_elementwise(np.bitwise_xor), 2, frozenset({np.dtype(np.uint32)})),
    "COMPLEX_ABS": NumPyFunction(_elementwise(np.abs), 1, frozenset({COMPLEX}), FLOAT),
    "IMAG": NumPyFunction(_elementwise(np.imag), 1, frozenset({COMPLEX}), FLOAT),
    "REAL": NumPyFunction(_elementwise(np.real), 1, frozenset({COMPLEX}), FLOAT),
    "RFFT2D": NumPyFunction(_spectrum, 2, frozenset({FLOAT}), COMPLEX),
}


def interpret(op: Operation, operands: Operands) -> Interpreted | None:
    """A ParsedModel's `interpret`. With no operands, it only tells whether the operator is known."""
    if (rule := _MOVING.get(op.kind)) and not rule.results and type_of(operands, rule.main) == COMPLEX:
        return by_meaning(op, rule.build, [COMPLEX] * len(op.outputs))
    if (function := FUNCTIONS.get(op.kind)) is None:
        return None
    if len(op.inputs) != function.inputs or not all(op.inputs):
        raise ModelError(f"needs {function.inputs} inputs, but has {sum(map(bool, op.inputs))}")
    if operands and type_of(operands, 0) not in function.types:
        return Interpreted(lambda arrays: (), (), False, fault=f"it does not take {type_of(operands, 0)}")
    result, limits = function.result or type_of(operands, function.inputs - 1), in_force()

    def run(arrays: Sequence[Array | None]) -> list[Array]:
        with applying(limits), np.errstate(all="ignore"):
            return [np.array(function.run(op, *arrays), result, order="C")]

    return Interpreted(run, [result], foldable=False)


def reshape_as_reals(operations: Sequence[Operation]) -> Iterator[Operation]:
    """COMPLEX_ABS(RESHAPE(z)) becomes RESHAPE(COMPLEX_ABS(z)), whose reshape is native."""
    reshapes = {op.outputs[0]: op for op in operations if op.kind == "RESHAPE" and op.inputs}
    for op in operations:
        if op.kind in _OF_COMPLEX and len(op.inputs) == 1 and (reshape := reshapes.get(op.inputs[0])):
            reals = f"{op.outputs[0]} before its reshape"
            yield replace(op, inputs=reshape.inputs[:1], outputs=(reals,))
            yield replace(reshape, inputs=(reals, *reshape.inputs[1:]), outputs=op.outputs)
        else:
            yield op
