"""Folds small constants, such as shapes, with Sizes among their elements."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from lanewise.errors import ignoring
from lanewise.graph.expression import INTEGER_PRIMITIVES, Expression
from lanewise.graph.node import FLOAT, Array, DType, Node
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Pad
from lanewise.graph.operators.tables import SizeTensor, elements_of, tensor_of
from lanewise.shapes.sizes import (
    Dim,
    Size,
    holds_sizes,
    larger,
    smaller,
    specialise,
    specialise_within,
    to_float32,
    unfixed,
)


def _truncated_quotient(a: Dim, b: Dim) -> Dim:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


# What each primitive is for one element.
_PRIMITIVES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "max": larger,
    "min": smaller,
    "maximum": larger,
    "minimum": smaller,
    "floor": math.floor,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "where": lambda condition, a, b: a if condition else b,
}
_TOTALS: dict[str, Callable[..., Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": larger,
    "min": smaller,
}
_ON_INTEGERS = _PRIMITIVES | {
    "div": _truncated_quotient,
    "floor_div": operator.floordiv,
    "mod": operator.mod,
    "fmod": lambda a, b: a - _truncated_quotient(a, b) * b,
}


def fold_sizes(node: Node) -> Node:
    """The same constant with no inputs. Its shape, and those of all that it derives from, must be fixed."""
    return tensor_of(_elements(node).ravel().tolist(), node.shape, node.dtype)


def _elements(node: Node) -> Array:
    """An array of Python objects."""
    op = node.op
    if not node.varies or isinstance(op, SizeTensor):
        return _objects(elements_of(node), node)
    inputs = [_elements(x) for x in node.inputs]
    if op.moves_data and not isinstance(op, Pad):
        return specialise_within(op).evaluate(*inputs)
    if isinstance(op, Reduce) and op.kind in _TOTALS and node.dtype.kind == "i" and node.rank == 1:
        total = reduce(_TOTALS[op.kind], inputs[0].tolist()) if op.axes and inputs[0].size else -1
        if 0 <= total <= np.iinfo(node.dtype).max:
            return _objects([total], node)
    if isinstance(op, Reduce) and op.kind in ("max", "min") and node.dtype == FLOAT and node.rank == 1:
        numbers = inputs[0].tolist()
        if op.axes and numbers and all(isinstance(x, Size) or math.isfinite(x) for x in numbers):
            return _objects([reduce(_TOTALS[op.kind], numbers)], node)
    if isinstance(op, Map):
        operands = [np.broadcast_to(array, specialise(node.shape)).ravel().tolist() for array in inputs]
        return _objects([_element(node, numbers) for numbers in zip(*operands, strict=True)], node)
    return _objects(elements_of(node), node)


def _objects(elements: Any, node: Node) -> Array:
    return np.fromiter(elements, object, len(elements)).reshape(specialise(node.shape))


def _element(node: Node, numbers: tuple[Any, ...]) -> Any:
    """Of an elementwise operator. Whatever has no formula here is specialised, and left to NumPy."""
    varies = holds_sizes(numbers)
    if varies and (found := _by_formula(node, numbers)) is not None:
        return found
    arrays = [
        np.array(number, x.dtype) for number, x in zip(specialise_within(numbers), node.inputs, strict=True)
    ]
    number = node.op.evaluate(*arrays).item()
    return unfixed(number) if varies and node.dtype != bool else number


def _by_formula(node: Node, numbers: tuple[Any, ...]) -> Any:
    types = {x.dtype for x in (node, *node.inputs)}
    if any(dtype != FLOAT and dtype.kind not in "biu" for dtype in types):
        return None
    if not all(isinstance(number, Size) or math.isfinite(number) for number in numbers):
        return None
    assert isinstance(node.op, Map)
    expression = node.op.expression
    in_float32 = node.dtype == FLOAT and not expression.has_integers
    if not all(_formula(term) for term in expression.terms() if term.operands):
        return None
    with ignoring(ZeroDivisionError, OverflowError):
        return _cast(expression.fold(partial(_term, numbers, in_float32)), node.dtype)
    return None


def _formula(term: Expression) -> Callable[..., Any] | None:
    if term.function in INTEGER_PRIMITIVES:
        return _ON_INTEGERS.get(INTEGER_PRIMITIVES[term.function][0])
    return _PRIMITIVES.get(term.function)


def _term(numbers: tuple[Any, ...], in_float32: bool, term: Expression, operands: list[Any]) -> Any:
    if term.function in INTEGER_PRIMITIVES:
        operands = [_cast(operand, INTEGER_PRIMITIVES[term.function][1]) for operand in operands]
    if formula := _formula(term):
        value = formula(*operands)
    else:
        value = numbers[int(term.number)] if term.function == "argument" else term.number
    return to_float32(value) if in_float32 else value


def _cast(number: Any, dtype: DType) -> Any:
    """Raises OverflowError where NumPy would wrap around."""
    if dtype.kind not in "iu":
        return bool(number) if dtype.kind == "b" else number
    whole, limits = math.trunc(number), np.iinfo(dtype)
    if not limits.min <= whole <= limits.max:
        raise OverflowError
    return whole
