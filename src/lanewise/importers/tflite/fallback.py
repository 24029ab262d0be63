"""What runs in NumPy for a TFLite model: only what needs a complex64 tensor whole, and not in its parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.graph.node import FLOAT, Array
from lanewise.importers.rules.interpreting import Interpreted
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Operands, type_of
from lanewise.importers.tflite.fourier import COMPLEX, JOIN, SPLIT
from lanewise.importers.tflite.operation import Inserted


def interpret(op: Operation, operands: Operands) -> Interpreted | None:
    """A ParsedModel's `interpret`. With no operands, it only tells whether the operator is known."""
    if op.kind == Inserted.COPY and type_of(operands, 0) == COMPLEX:
        return Interpreted(lambda arrays: [np.array(arrays[0])], [COMPLEX], foldable=False)
    if op.kind == SPLIT:
        return Interpreted(_split, [FLOAT, FLOAT], foldable=False)
    return Interpreted(_join, [COMPLEX], foldable=False) if op.kind == JOIN else None


def _split(arrays: Sequence[Any]) -> list[Array]:
    return [np.array(part, FLOAT, order="C") for part in (arrays[0].real, arrays[0].imag)]


def _join(arrays: Sequence[Any]) -> list[Array]:
    return [np.stack(arrays, axis=-1).view(COMPLEX)[..., 0]]
