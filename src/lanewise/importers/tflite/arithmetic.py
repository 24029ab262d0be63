"""TFLite's elementwise operators, reductions and matrix products."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph import activations
from lanewise.graph.expression import Expression, X, Y, call, in_type, truncated_quotient
from lanewise.graph.node import FLOAT, INT8, Array, DType, Node, constant
from lanewise.graph.operators.arithmetic import Map, Reduce, ReduceKind
from lanewise.graph.operators.movement import Reshape
from lanewise.graph.operators.rowwise import Softmax
from lanewise.importers.compositions import decompositions, trigonometry
from lanewise.importers.compositions.decompositions import (
    arithmetic,
    average,
    cast,
    check_same_type,
    computed_type,
    reduced,
    swap_last,
)
from lanewise.importers.compositions.quantisation import fitted_to_range
from lanewise.importers.compositions.shaping import axis_of, integers, reshape, running_sum, squeeze
from lanewise.importers.dtypes import ARITHMETIC, BOOL, FLOAT16, INTEGERS, NARROW, NATIVE
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Operands, Rules, always
from lanewise.importers.tflite.operation import LiteOperation

RULES = Rules()

_UNARY = {
    "CEIL": Map(decompositions.CEIL),
    "COS": Map(call("cos", X)),
    "ELU": Map(decompositions.elu(1.0)),
    "EXP": Map(call("exp", X)),
    "FLOOR": Map(call("floor", X)),
    "HARD_SWISH": Map(activations.hard_swish(X)),
    "LOG": Map(call("log", X)),
    "LOGISTIC": Map(activations.sigmoid(X)),
    "RELU": Map(activations.relu(X)),
    "RELU6": Map(activations.relu6(X)),
    "RELU_0_TO_1": Map(activations.clip(X, 0, 1)),
    "RELU_N1_TO_1": Map(activations.clip(X, -1, 1)),
    "ROUND": Map(call("round", X)),
    "RSQRT": Map(1 / call("sqrt", X)),
    "SIGN": Map(decompositions.SIGN),
    "SIN": Map(call("sin", X)),
    "SQRT": Map(call("sqrt", X)),
    "SQUARE": decompositions.SQUARE,
    "TANH": Map(activations.tanh(X)),
    "ABS": Map(call("abs", X)),
    "NEG": Map(-X),
}
_FUSED = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6", 4: "TANH"}

# Each formula, and its NumPy function for integer constants.
_BINARY: dict[str, tuple[Expression, Callable[..., Array]]] = {
    "ADD": (X + Y, np.add),
    "SUB": (X - Y, np.subtract),
    "MUL": (X * Y, np.multiply),
    "DIV": (X / Y, truncated_quotient),
    "FLOOR_DIV": (call("floor_div", X, Y), np.floor_divide),
    "FLOOR_MOD": (call("mod", X, Y), np.mod),
    "BITWISE_XOR": (call("xor", X, Y), np.bitwise_xor),
    "SQUARED_DIFFERENCE": ((X - Y) * (X - Y), lambda a, b: (a - b) ** 2),
}
_ON_INTEGERS_TOO = ("ABS", "NEG", "RELU", "RELU6", "RELU_N1_TO_1", "SIGN", "SQUARE")
_COMPARISONS = (
    "EQUAL",
    "NOT_EQUAL",
    "LESS",
    "LESS_EQUAL",
    "GREATER",
    "GREATER_EQUAL",
    "LOGICAL_AND",
    "LOGICAL_OR",
)
_REDUCTIONS: dict[str, ReduceKind] = {
    "SUM": "sum",
    "REDUCE_PROD": "prod",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}
_PRELU = Map(activations.leaky_relu(X, Y))


def declared(op: LiteOperation, operands: Operands = ()) -> list[DType]:
    """The type that the file gives to the result."""
    return [computed_type(op.output_tensor(0).dtype)]


def activated(op: Operation, x: Node) -> Node:
    code = op.integer("FusedActivationFunction", 0)
    if code and code not in _FUSED:
        raise ModelError(f"there is no fused activation {code}")
    return _applied(_FUSED[code], x) if code else x


def _applied(kind: str, x: Node) -> Node:
    if x.dtype != FLOAT and kind not in _ON_INTEGERS_TOO:
        raise ModelError(f"{kind} is not defined for {x.dtype}")
    return _UNARY[kind](x) if x.dtype == FLOAT else Map(in_type(_UNARY[kind].expression, x.dtype), x.dtype)(x)


@RULES.add(*_ON_INTEGERS_TOO, types=ARITHMETIC)
@RULES.add(*_UNARY)
def unary(op: Operation, x: Node) -> Node:
    return _applied(op.kind, x)


@RULES.add("QUANTIZE", "DEQUANTIZE", "DENSIFY")
def convert(op: Operation, x: Node) -> Node:
    """Every tensor is already dense, and holds real values."""
    return x


@RULES.add("LEAKY_RELU")
def leaky_relu(op: Operation, x: Node) -> Node:
    return Map(activations.leaky_relu(X, op.number("Alpha", 0.0)))(x)


@RULES.add("PRELU")
def parametric_relu(op: Operation, x: Node, slope: Node) -> Node:
    check_same_type(x, slope)
    return _PRELU(x, slope)


@RULES.add("ATAN2")
def angle(op: Operation, y: Node, x: Node) -> Node:
    check_same_type(y, x)
    return Map(trigonometry.atan2(X, Y))(y, x)


@RULES.add("GELU")
def gelu(op: Operation, x: Node) -> Node:
    return Map(decompositions.tanh_gelu() if op.integer("Approximate", 0) else activations.gelu(X))(x)


@RULES.add("BITWISE_XOR", types=INTEGERS, exact_types=True)
@RULES.add(*_BINARY, types=ARITHMETIC, folds=True, exact_types=True)
def binary(op: Operation, a: Node, b: Node) -> Node:
    return activated(op, arithmetic(*_BINARY[op.kind], a, b))


@RULES.add("MAXIMUM", "MINIMUM", types=ARITHMETIC, folds=True, exact_types=True)
def extreme(op: Operation, a: Node, b: Node) -> Node:
    return decompositions.extreme("max" if op.kind == "MAXIMUM" else "min", a, b)


@RULES.add("ADD_N", types=ARITHMETIC, exact_types=True)
def total(op: Operation, first: Node, *others: Node) -> Node:
    return reduce(partial(arithmetic, *_BINARY["ADD"]), others, first)


@RULES.add("POW", types=ARITHMETIC, exact_types=True)
def power(op: Operation, base: Node, exponent: Node) -> Node:
    return decompositions.power(base, exponent)


@RULES.add(*_COMPARISONS, types=NATIVE, folds=True, results=always(BOOL))
def compare(op: Operation, a: Node, b: Node) -> Node:
    return decompositions.compare(op.kind.removeprefix("LOGICAL_").lower(), a, b)


@RULES.add("LOGICAL_NOT", types=frozenset({BOOL}))
def negate(op: Operation, x: Node) -> Node:
    return Map(decompositions.NOT, BOOL)(x)


@RULES.add("SELECT", "SELECT_V2", types=NATIVE, folds=True, main=1)
def select(op: Operation, condition: Node, a: Node, b: Node) -> Node:
    if op.kind == "SELECT" and condition.rank == 1:  # it then picks whole rows
        condition = Reshape((*condition.shape, *[1] * (a.rank - 1)))(condition)
    return decompositions.where(condition, a, b)


@RULES.add(
    "CAST",
    types=NATIVE,
    folds=True,
    exact_types=True,
    results=declared,
    limits=decompositions.cast_limits(lambda op: declared(op)[0]),
)
def cast_to(op: LiteOperation, x: Node) -> Node:
    (dtype,) = declared(op)
    if op.output_tensor(0).dtype == FLOAT16:
        return decompositions.cast_to_half(x)
    return _saturated(x, dtype) if x.dtype.kind == "f" and dtype.kind in "iu" else cast(x, dtype)


def _saturated(x: Node, dtype: DType) -> Node:
    """As in LiteRT, floats beyond the integer type give its limits, and NaN gives the upper one."""
    limits = np.iinfo(dtype)
    if dtype in NARROW:
        return Map(call("max", call("min", limits.max, X), limits.min), dtype)(x)
    # float32 cannot hold the largest integer, so that is picked after the cast.
    fits = Map(call("less", X, limits.max + 1), BOOL)(x)
    whole = Map(call("max", X, limits.min), dtype)(x)
    return decompositions.where(fits, whole, constant(limits.max, dtype))


@RULES.add("REDUCE_ANY", "REDUCE_ALL", needs_value=(1,), types=frozenset({BOOL}))
@RULES.add(*_REDUCTIONS, needs_value=(1,), types=ARITHMETIC, exact_types=True, folds=True)
@RULES.add("MEAN", needs_value=(1,), types=ARITHMETIC, exact_types=True)
def reduction(op: Operation, x: Node, axes: Node) -> Node:
    chosen = tuple(sorted({axis_of(axis, x.rank) for axis in integers(axes)}))
    result = average(x, chosen) if op.kind == "MEAN" else reduced(_REDUCTIONS[op.kind], x, chosen)
    return result if op.integer("KeepDims", 0) else squeeze(result, chosen)


@RULES.add("CUMSUM", needs_value=(1,), types=ARITHMETIC, exact_types=True)
def cumulative_sum(op: Operation, x: Node, axis: Node) -> Node:
    (position,) = integers(axis)
    exclusive, reverse = (bool(op.integer(name, 0)) for name in ("Exclusive", "Reverse"))
    return running_sum(x, axis_of(position, x.rank), exclusive, reverse)


@RULES.add("ARG_MAX", "ARG_MIN", needs_value=(1,), types=NATIVE, results=declared)
def find_best(op: LiteOperation, x: Node, axis: Node) -> Node:
    axes = tuple([axis_of(position, x.rank) for position in integers(axis)])
    return cast(
        squeeze(Reduce("argmax" if op.kind == "ARG_MAX" else "argmin", axes)(x), axes), declared(op)[0]
    )


@RULES.add("SOFTMAX")
def normalised_exponential(op: Operation, x: Node) -> Node:
    beta = op.number("Beta", 0.0)
    return Softmax((x.rank - 1,))(x if beta == 1 else Map(X * beta)(x))


@RULES.add("LOG_SOFTMAX")
def log_softmax(op: Operation, x: Node) -> Node:
    return decompositions.log_softmax(x, (x.rank - 1,))


@RULES.add("L2_NORMALIZATION")
def unit_norm(op: Operation, x: Node) -> Node:
    energy = Reduce("sum", (x.rank - 1,))(decompositions.SQUARE(x))
    return activated(op, Map(X / Y)(x, Map(call("max", call("sqrt", X), 1e-6))(energy)))


def layer_input(op: LiteOperation, x: Node, weight: Node, axes: tuple[int, ...]) -> Node:
    """A hybrid layer, with float input and constant int8 weights, rounds each row or image to 8 bits."""
    stored = op.input_tensor(1)
    if op.kind == "DEPTHWISE_CONV_2D" or op.input_tensor(0).dtype != FLOAT or not weight.is_constant:
        return x
    if stored.params is None or stored.dtype != INT8 or stored.is_packed:
        return x
    if op.kind == "CONV_2D":
        symmetric = not stored.params.scale.shape
    else:
        symmetric = not op.integer("AsymmetricQuantizeInputs", 0)
    params = fitted_to_range(x, axes, symmetric)
    return params.dequantised(params.quantised(x))


@RULES.add(
    "FULLY_CONNECTED", limits={"shuffled weights": lambda op, operands: op.integer("WeightsFormat", 0)}
)
def fully_connected(op: LiteOperation, x: Node, weight: Node, bias: Node | None = None) -> Node:
    if weight.rank != 2 or (bias and (math.prod(bias.shape) != weight.shape[0] or bias.dtype != FLOAT)):
        raise ModelError(
            f"expected a matrix of weights and a bias for each row; the weights are {weight.shape}"
        )
    rows = x if op.integer("KeepNumDims", 0) else reshape(x, (-1, weight.shape[1]))
    product = decompositions.matrix_product(
        layer_input(op, rows, weight, (rows.rank - 1,)), swap_last(weight)
    )
    return activated(op, decompositions.ADD(product, Reshape(weight.shape[:1])(bias)) if bias else product)


@RULES.add("BATCH_MATMUL")
def matrix_product(op: Operation, a: Node, b: Node) -> Node:
    if min(a.rank, b.rank) < 2:
        raise ModelError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    return decompositions.matrix_product(
        swap_last(a) if op.integer("AdjX", 0) else a, swap_last(b) if op.integer("AdjY", 0) else b
    )
