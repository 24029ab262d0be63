"""Fourier transforms and complex numbers.

No kernel has a complex type, so `in_parts` turns each complex tensor into two: its real and imaginary parts.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lanewise.errors import ModelError, UnsupportedError
from lanewise.graph.expression import X, Y, call
from lanewise.graph.node import FLOAT, INT32, DType, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Slice, Transpose
from lanewise.importers.compositions import fourier, shaping
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules
from lanewise.importers.tflite import movement
from lanewise.importers.tflite.operation import Inserted
from lanewise.importers.tflite.tensors import TensorEntry
from lanewise.shapes.sizes import fixed

RULES = Rules()
COMPLEX: DType = np.dtype(np.complex64)
SPLIT, JOIN = "reading a complex64 tensor", "writing a complex64 tensor"
_OF_COMPLEX = ("COMPLEX_ABS", "REAL", "IMAG")
_MOVING = {Inserted.COPY, *[kind for kind, rule in movement.RULES.items() if not rule.results]}
_MEASURING = ("SHAPE", "RANK")


@RULES.add("RFFT2D", needs_value=(1,))
def transform(op: Operation, x: Node, lengths: Node) -> list[Node]:
    """The last two axes are cut or padded to `lengths`."""
    if x.rank < 2 or lengths.dtype != INT32 or lengths.shape != (2,):
        raise ModelError(
            f"cannot transform shape {x.shape} at {lengths.dtype} lengths of shape {lengths.shape}"
        )
    height, width = shaping.integers(lengths)
    spectrum = fourier.transform(shaping.unsqueeze(x, [-2]), width, one_sided=True)
    if fixed(height) != 1 or fixed(x.shape[-2]) != 1:
        swapped = Transpose((*range(x.rank - 2), x.rank, x.rank - 1, x.rank - 2))
        spectrum = swapped(fourier.transform(swapped(spectrum), height))
    return [shaping.squeeze(Slice(x.rank - 1, part, 1)(spectrum), [-2]) for part in range(2)]


@RULES.add("REAL", "IMAG")
def part(op: Operation, real: Node, imaginary: Node) -> Node:
    return real if op.kind == "REAL" else imaginary


@RULES.add("COMPLEX_ABS")
def magnitude(op: Operation, real: Node, imaginary: Node) -> Node:
    """Very large and very small parts are scaled by a power of two, so that their squares stay in range."""
    larger = call("max", call("abs", X), call("abs", Y))
    is_small, is_large = call("less", larger, 2.0**-50), call("less", 2.0**50, larger)
    scale, inverse = [
        call("where", is_small, 2.0**power, call("where", is_large, 2.0**-power, 1)) for power in (90, -90)
    ]
    x, y = X * scale, Y * scale
    return Map(call("sqrt", x * x + y * y) * inverse)(real, imaginary)


def parts_of(constants: Mapping[str, Node]) -> dict[str, Node]:
    """Of those that are complex, by the names that `in_parts` reads."""
    arrays = {name: node.value() for name, node in constants.items() if node.dtype == COMPLEX}
    return {
        part: constant(values)
        for name, array in arrays.items()
        for part, values in zip(_parts(name), (array.real, array.imag), strict=True)
    }


def in_parts(operations: Iterable[Operation], tensors: Mapping[str, TensorEntry]) -> Iterator[Operation]:
    """Each complex tensor is then there both whole and in parts, and what nothing reads is not computed.

    It is needed whole only at the ends of a model, a branch or a loop, and in a variable.
    """

    def of_type(dtype: DType, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in tensors and tensors[name].dtype == dtype]

    def one_part(names: Sequence[str], part: int) -> tuple[str, ...]:
        return tuple([_parts(name)[part] if of_type(COMPLEX, [name]) else name for name in names])

    def splits(label: str, names: Iterable[str]) -> list[Operation]:
        return [Operation(SPLIT, label, (name,), _parts(name)) for name in of_type(COMPLEX, names)]

    for op in operations:
        taken, given = of_type(COMPLEX, op.inputs), of_type(COMPLEX, op.outputs)
        joins = [Operation(JOIN, op.label, _parts(name), (name,)) for name in given]
        if op.kind == "RFFT2D":
            yield from [replace(op, outputs=_parts(_only(op, op.outputs, given))), *joins]
        elif op.kind in _OF_COMPLEX:
            yield replace(op, inputs=_parts(_only(op, op.inputs, taken)))
        elif op.kind in _MEASURING and taken:
            yield replace(op, inputs=one_part(op.inputs, 0))
        elif op.kind in _MOVING and taken and given == list(op.outputs) and not of_type(FLOAT, op.inputs):
            for part in range(2):
                yield replace(op, inputs=one_part(op.inputs, part), outputs=one_part(op.outputs, part))
            yield from joins
        else:
            if body := op.body:
                op = replace(
                    op, body=replace(body, operations=[*splits(op.label, body.inputs), *body.operations])
                )
            yield from [op, *splits(op.label, given)]


def _parts(name: str) -> tuple[str, str]:
    return f"{name} (real)", f"{name} (imaginary)"


def _only(op: Operation, names: Sequence[str], complex_names: Sequence[str]) -> str:
    if len(names) != 1 or not complex_names:
        raise UnsupportedError(f"{op.label}: only one tensor of complex64 is supported here")
    return names[0]
