"""A choice between two branches, as operations among all the others.

before:  y = If(condition) { a = A(x) } else { b = B(x) }
after:   first, second = (taken)(condition);  a = A(x), guarded by first;  b = B(x), guarded by second
         y = If(first, a, b)

Tracing needs the condition's value, and builds only the branch that is taken. So a condition on shapes costs
nothing in a call, and one on data cuts the model once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import INT32, DType, Node, constant
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.compositions.shaping import integers
from lanewise.importers.dtypes import BOOL, NATIVE
from lanewise.importers.rules.operation import Body, Operation
from lanewise.importers.rules.registry import ImportRule, Operands, Rules, always, type_of
from lanewise.shapes.sizes import Shape

RULES = Rules()
T = TypeVar("T")


def branching(op: Operation, first: Body, second: Body) -> Iterator[Operation]:
    """`op` has the condition as its first input. The first branch is for a true one."""
    if not op.inputs or not op.inputs[0]:
        raise ModelError("has no condition")
    if not len(first.outputs) == len(second.outputs) == len(op.outputs):
        counts = f"{len(first.outputs)} and {len(second.outputs)}"
        raise ModelError(f"has {len(op.outputs)} outputs, but its branches give {counts}")
    stem = next(filter(None, op.outputs), "")
    if not stem:
        return
    number, *guards = f"{stem} (condition)", f"{stem} (if true)", f"{stem} (if false)"
    yield Operation("(condition)", op.label, op.inputs[:1], (number,))
    yield Operation("(taken)", op.label, (number,), tuple(guards))
    for guard, branch in zip(guards, (first, second), strict=True):
        for inner in branch.operations:
            yield inner if inner.guard else _guarded(inner, guard)
    yield replace(op, inputs=(guards[0], *first.outputs, *second.outputs), attributes={})


def _guarded(op: Operation, guard: str) -> Operation:
    """What reads only constants is worked out whatever its guard, which an inner guard must not be."""
    return replace(op, guard=guard, inputs=(*op.inputs, guard) if op.kind == "(taken)" else op.inputs)


@RULES.add("(condition)", types=frozenset({BOOL}), results=always(INT32))
def condition(op: Operation, x: Node) -> Node:
    """A plan takes an integer as one more dimension, where it would compile a boolean in."""
    return cast(x, INT32)


@RULES.add("(taken)", needs_value=(0,), needs_shape=(1,), types=NATIVE)
def taken(op: Operation, number: Node, outer_guard: Node | None = None) -> list[Node]:
    if any(extent != 1 for extent in number.shape):
        raise ModelError(f"the condition must have one element, but has shape {number.shape}")
    is_true = bool(integers(number)[0])
    return [constant(np.ones(int(is_taken), INT32)) for is_taken in (is_true, not is_true)]


def chosen(guard: Shape, candidates: Sequence[T]) -> Sequence[T]:
    """The first half, unless the guard is empty."""
    half = len(candidates) // 2
    return candidates[half:] if 0 in guard else candidates[:half]


def merged_types(op: Operation, operands: Operands) -> list[DType]:
    types = [type_of(operands, position) for position in range(1, len(operands))]
    first, second = types[: len(op.outputs)], types[len(op.outputs) :]
    if first != second:
        raise ModelError(f"its branches give different types: {[*map(str, first)]} and {[*map(str, second)]}")
    return first


def _merge(op: Operation, guard: Node, *results: Node) -> Sequence[Node]:
    return chosen(guard.shape, results)


MERGE = ImportRule(_merge, needs_shape=(0,), types=NATIVE, results=merged_types)
