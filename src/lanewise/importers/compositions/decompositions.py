"""Arithmetic that both formats spell out in the same way."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.compositions import mean
from lanewise.graph.expression import IDENTITY, Expression, X, Y, Z, call, in_type, whole_power
from lanewise.graph.node import FLOAT, INT32, INT64, Array, DType, Node, Operator, constant
from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce, ReduceKind
from lanewise.graph.operators.indexing import Take
from lanewise.graph.operators.movement import Broadcast, Reshape, Transpose, broadcast_shapes
from lanewise.graph.operators.tables import size_constant, unfixed_constant
from lanewise.importers.dtypes import BOOL, EXACT, FLOAT16, INTEGERS, NARROW, NATIVE, NUMBERS
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Limit, Operands, type_of
from lanewise.program.interface import computed_type as computed_type
from lanewise.shapes.sizes import larger

ADD, SUBTRACT, MULTIPLY, SQUARE = Map(X + Y), Map(X - Y), Map(X * Y), Map(X * X)
_MATMUL = MatMul()
CEIL = -call("floor", -X)
SIGN = call("where", call("less", 0, X), 1, call("where", call("less", X, 0), -1, X))
NOT = call("equal", X, 0)
COMPARISONS = {
    "equal": call("equal", X, Y),
    "not_equal": call("equal", call("equal", X, Y), 0),
    "less": call("less", X, Y),
    "less_equal": call("less_equal", X, Y),
    "greater": call("less", Y, X),
    "greater_equal": call("less_equal", Y, X),
    "and": X * Y,
    "or": call("max", X, Y),
}
LARGEST_FOLD = 1 << 24
_LARGEST_INSPECTED = 1 << 16  # elements of a constant that is searched for NaN


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else Map(IDENTITY, dtype)(x)


def cast_to_half(x: Node) -> Node:
    """The nearest float16, held as float32."""
    if x.dtype == np.float64:  # a constant; by way of float32 it would be rounded twice
        return cast(cast(x, FLOAT16), FLOAT)
    return Map(call("round_to_half", X))(cast(x, FLOAT))


def cast_limits(target: Callable[..., DType]) -> dict[str, Limit]:
    def is_rare(op: Operation, operands: Operands) -> bool:
        source = operands[0]
        return not {type_of(operands, 0), target(op)} <= (NATIVE if source and source.is_data else NUMBERS)

    return {"other types": is_rare}


def scalar(x: Node) -> float | None:
    """The value of a one-element constant that is the same for every input shape."""
    if not x.is_constant or x.varies or math.prod(x.shape) != 1:
        return None
    return float(x.value().item())


def _fold_elementwise(function: Callable[..., Array], *inputs: Node) -> Node:
    """An elementwise NumPy function of constants, in their own type. It specialises their sizes."""
    shape = broadcast_shapes(*[x.shape for x in inputs])
    if math.prod(shape) > LARGEST_FOLD:
        raise ModelError(f"an integer constant of shape {shape} is too large to fold")
    with np.errstate(all="ignore"):
        result = constant(function(*[x.value() for x in inputs]), inputs[0].dtype)
    return Reshape(shape)(unfixed_constant(result)) if any(x.varies for x in inputs) else result


def positive_part(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0))


def arithmetic(formula: Expression, function: Callable[..., Array], *inputs: Node) -> Node:
    """In the inputs' own type. `function` is the formula in NumPy, for constants that are not float32."""
    check_same_type(*inputs)
    dtype = inputs[0].dtype
    if dtype != FLOAT and all(x.is_constant for x in inputs):
        if dtype not in INTEGERS or not any(x.varies for x in inputs):
            return _fold_elementwise(function, *inputs)
    elif dtype != FLOAT and formula.function in ("div", "floor_div", "mod", "fmod"):
        inputs = inputs[0], _divisor(inputs[1])
    return Map(in_type(formula, dtype), dtype)(*inputs)


def extreme(kind: Literal["max", "min"], a: Node, b: Node) -> Node:
    """NaN passes from either side. That takes one instruction if one side is known to hold none."""
    function, formula = (np.maximum if kind == "max" else np.minimum), call(kind, X, Y)
    if a.dtype != FLOAT or _has_no_nan(b):
        return arithmetic(formula, function, a, b)
    if _has_no_nan(a):
        return arithmetic(formula, function, b, a)
    return arithmetic(call(f"{kind}imum", X, Y), function, a, b)


def _has_no_nan(x: Node) -> bool:
    if x.dtype != FLOAT or not x.is_constant or x.varies or math.prod(x.shape) > _LARGEST_INSPECTED:
        return False
    return not np.isnan(x.value()).any()


def _divisor(x: Node) -> Node:
    """The same integers. A call fails if one of them is zero."""
    if scalar(x):
        return x
    is_zero = Map(in_type(NOT, x.dtype), INT32)(x)
    return checked(x, is_zero, "integer division by zero")


def checked(x: Node, is_bad: Node, complaint: str) -> Node:
    """A copy of `x`, whose call fails with the `complaint` if `is_bad` is 1 anywhere.

    Elementwise kernels cannot report errors, but a gather reports an index that is out of range. So `x` gets
    a last axis of length one, and `is_bad` is the index along it: 0 copies the element, and 1 is the error.
    """
    gather = Take(
        axes=(x.rank,), along=tuple(range(x.rank)), extents=x.shape, wraps=False, complaint=complaint
    )
    return gather(Reshape((*x.shape, 1))(x), is_bad)


def reduced(kind: ReduceKind, x: Node, axes: tuple[int, ...]) -> Node:
    """In the type of `x`: a sum or product of narrow integers wraps around."""
    widens = x.dtype in NARROW and kind in ("sum", "prod")
    return cast(Reduce(kind, axes)(cast(x, INT32) if widens else x), x.dtype)


def average(x: Node, axes: tuple[int, ...]) -> Node:
    """That of integers is rounded towards zero."""
    if x.dtype.kind not in "iu":
        return mean(x, axes)
    count = Reshape(())(size_constant([larger(math.prod([x.shape[axis] for axis in axes]), 1)]))
    return cast(Map(in_type(X / Y, INT64), INT64)(Reduce("sum", axes)(cast(x, INT64)), count), x.dtype)


def _exactly(formula: Expression, result: DType, *inputs: Node) -> Node:
    """For a formula that only compares and picks."""
    wide = [x.dtype for x in inputs if x.dtype not in EXACT and x.dtype.kind == "i"]
    return Map(in_type(formula, max(wide)) if wide else formula, result)(*inputs)


def compare(comparison: str, a: Node, b: Node) -> Node:
    return _exactly(COMPARISONS[comparison], BOOL, a, b)


def where(condition: Node, a: Node, b: Node) -> Node:
    return _exactly(call("where", X, Y, Z), a.dtype, condition, a, b)


def check_same_type(first: Node, *others: Node) -> None:
    for other in others:
        if other.dtype != first.dtype:
            raise ModelError(f"cannot combine {first.dtype} and {other.dtype}")


def power(base: Node, exponent: Node) -> Node:
    """Small whole exponents become products, and a half becomes a root."""
    if base.dtype != FLOAT:
        return cast(
            arithmetic(call("pow", X, Y), whole_power, cast(base, INT64), cast(exponent, INT64)), base.dtype
        )
    value = scalar(exponent)
    if value is None or exponent.rank > base.rank or abs(value) not in (0.5, 1, 2, 3, 4):
        return Map(call("pow", X, Y))(base, cast(exponent, FLOAT))
    formulas = {0.5: call("sqrt", X), 1: X, 2: X * X, 3: X * X * X, 4: (X * X) * (X * X)}
    return Map(formulas[abs(value)] if value > 0 else 1 / formulas[-value])(base)


def elu(alpha: float, argument: Expression = X) -> Expression:
    return call("piecewise", X, 0, (call("normal_exp", argument) - 1) * alpha, X)


def tanh_gelu() -> Expression:
    """0.5 * (1 + tanh(u)) is sigmoid(2u), which keeps its precision far below zero."""
    return X * call("sigmoid", (X * X * 0.044715 + 1) * X * (2 * math.sqrt(2 / math.pi)))


def swap_last(x: Node) -> Node:
    return Transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2))(x)


def matrix_product(a: Node, b: Node, multiply: Operator = _MATMUL) -> Node:
    """NumPy's rule: a vector is one row on the left and one column on the right."""
    left = Reshape((1, *a.shape))(a) if a.rank == 1 else a
    right = Reshape((*b.shape, 1))(b) if b.rank == 1 else b
    if min(a.rank, b.rank) > 0 and left.shape[-1] == right.shape[-2] == 0:
        stack = broadcast_shapes(left.shape[:-2], right.shape[:-2])
        product = Broadcast((*stack, left.shape[-2], right.shape[-1]))(constant(0, multiply.dtype(left)))
    else:
        product = multiply(left, right)
    if min(a.rank, b.rank) > 1:
        return product
    *batch, rows, columns = product.shape
    return Reshape((*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)))(product)


def log_softmax(x: Node, axes: tuple[int, ...]) -> Node:
    """The peak's own term, one, is kept out of the sum, in which it would drown a tiny rest."""
    shifted, is_peak = SUBTRACT(x, Reduce("max", axes)(x)), call("equal", X, 0)
    rest = Reduce("sum", axes)(Map(call("where", is_peak, 0, call("normal_exp", X)))(shifted))
    peaks = Reduce("sum", axes)(Map(call("where", is_peak, 1, 0))(shifted))
    return SUBTRACT(shifted, Map(log1p(X + (Y - 1)))(rest, peaks))


def log1p(x: Expression) -> Expression:
    series = x * (1 - x * (0.5 - x * (1 / 3)))
    return call("piecewise", call("abs", x), 0.01, series, call("log", x + 1))
