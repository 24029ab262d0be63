"""ONNX's elementwise operators."""

import math
from collections.abc import Callable
from functools import lru_cache, partial, reduce

import numpy as np

from lanewise.graph import activations
from lanewise.graph.expression import Expression, X, Y, call, truncated_quotient
from lanewise.graph.node import FLOAT, Array, DType, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.importers.compositions import decompositions, trigonometry
from lanewise.importers.compositions.decompositions import (
    arithmetic,
    cast,
    cast_limits,
    check_same_type,
    computed_type,
    scalar,
)
from lanewise.importers.dtypes import ARITHMETIC, BOOL, INTEGERS, NATIVE, NUMBERS
from lanewise.importers.onnx.half_casts import BFLOAT, HALF
from lanewise.importers.onnx.tensors import element_type
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules, always, type_of

RULES = Rules()
_computes = partial(RULES.add, types=ARITHMETIC, folds=True, exact_types=True)


def _softplus(exp: str) -> Expression:
    return activations.relu(X) + decompositions.log1p(call(exp, -call("abs", X)))


# Each activation's formula, and the default of each attribute that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Expression], dict[str, float]]] = {
    "Acos": (lambda: trigonometry.ACOS, {}),
    "Acosh": (lambda: trigonometry.ACOSH, {}),
    "Asin": (lambda: trigonometry.ASIN, {}),
    "Asinh": (lambda: call("asinh", X), {}),
    "Atan": (lambda: call("atan", X), {}),
    "Atanh": (lambda: trigonometry.ATANH, {}),
    "Ceil": (lambda: decompositions.CEIL, {}),
    "Celu": (lambda alpha: decompositions.elu(alpha, X / alpha), {"alpha": 1.0}),
    "Cos": (lambda: call("cos", X), {}),
    "Cosh": (lambda: trigonometry.COSH, {}),
    "Elu": (decompositions.elu, {"alpha": 1.0}),
    "Erf": (lambda: call("erf", X), {}),
    "Exp": (lambda: call("exp", X), {}),
    "Floor": (lambda: call("floor", X), {}),
    "HardSigmoid": (lambda *line: activations.hard_sigmoid(X, *line), {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (lambda: activations.hard_swish(X), {}),
    "LeakyRelu": (lambda alpha: activations.leaky_relu(X, alpha), {"alpha": 0.01}),
    "Log": (lambda: call("log", X), {}),
    "Mish": (lambda: X * activations.tanh(_softplus("normal_exp")), {}),
    "Reciprocal": (lambda: 1 / X, {}),
    "Relu": (lambda: activations.relu(X), {}),
    "Round": (lambda: call("round", X), {}),
    "Selu": (lambda alpha, gamma: decompositions.elu(alpha) * gamma, {"alpha": 1.6732632, "gamma": 1.050701}),
    "Shrink": (
        lambda bias, limit: call(
            "where", call("less", limit, call("abs", X)), X - decompositions.SIGN * bias, 0
        ),
        {"bias": 0.0, "lambd": 0.5},
    ),
    "Sigmoid": (lambda: activations.sigmoid(X), {}),
    "Sin": (lambda: call("sin", X), {}),
    "Sinh": (lambda: call("sinh", X), {}),
    "Softplus": (lambda: _softplus("exp"), {}),
    "Softsign": (lambda: X / (call("abs", X) + 1), {}),
    "Sqrt": (lambda: call("sqrt", X), {}),
    "Swish": (lambda alpha: X * activations.sigmoid(X if alpha == 1 else X * alpha), {"alpha": 1.0}),
    "Tan": (lambda: trigonometry.TAN, {}),
    "Tanh": (lambda: activations.tanh(X), {}),
    "ThresholdedRelu": (lambda alpha: call("where", call("less", alpha, X), X, 0), {"alpha": 1.0}),
}

# Each formula, and its NumPy function for constants that are not float32.
_ARITHMETIC: dict[str, tuple[Expression, Callable[..., Array]]] = {
    "Abs": (call("abs", X), np.abs),
    "Neg": (-X, np.negative),
    "Relu": (activations.relu(X), decompositions.positive_part),
    "Sign": (decompositions.SIGN, np.sign),
    "Add": (X + Y, np.add),
    "Sub": (X - Y, np.subtract),
    "Mul": (X * Y, np.multiply),
    "Div": (X / Y, truncated_quotient),
    "Sum": (X + Y, np.add),
    "BitwiseNot": (call("xor", X, -1), np.invert),
    "BitwiseAnd": (call("and", X, Y), np.bitwise_and),
    "BitwiseOr": (call("or", X, Y), np.bitwise_or),
    "BitwiseXor": (call("xor", X, Y), np.bitwise_xor),
}
_COMPARISONS = {
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "And": "and",
    "Or": "or",
    "Xor": "not_equal",
}


@lru_cache(maxsize=256)
def _activation(kind: str, *parameters: float) -> Map:
    return Map(ACTIVATIONS[kind][0](*parameters))


@RULES.add(*ACTIVATIONS)
def activation(op: Operation, x: Node) -> Node:
    defaults = ACTIVATIONS[op.kind][1]
    return _activation(op.kind, *[op.number(name, default) for name, default in defaults.items()])(x)


@RULES.add("Gelu", "com.microsoft.Gelu")
def gelu(op: Operation, x: Node) -> Node:
    exact = op.choice("approximate", "none", "tanh") == "none"
    return Map(activations.gelu(X) if exact else decompositions.tanh_gelu())(x)


@RULES.add("PRelu")
def parametric_relu(op: Operation, x: Node, slope: Node) -> Node:
    check_same_type(x, slope)
    return Map(activations.leaky_relu(X, Y))(x, slope)


@_computes("Abs", "Neg", "Relu", "Sign")
@_computes("BitwiseNot", types=INTEGERS)
def unary(op: Operation, x: Node) -> Node:
    return arithmetic(*_ARITHMETIC[op.kind], x)


@_computes("Add", "Sub", "Mul", "Div")
@_computes("BitwiseAnd", "BitwiseOr", "BitwiseXor", types=INTEGERS)
def binary(op: Operation, a: Node, b: Node) -> Node:
    return arithmetic(*_ARITHMETIC[op.kind], a, b)


@_computes("Sum")
def total(op: Operation, first: Node, *others: Node) -> Node:
    return reduce(partial(binary, op), others, first)


@_computes("Max", "Min")
def extreme(op: Operation, first: Node, *others: Node) -> Node:
    return reduce(partial(decompositions.extreme, "max" if op.kind == "Max" else "min"), others, first)


@RULES.add("Mean")
def average(op: Operation, first: Node, *others: Node) -> Node:
    return Map(X / (1 + len(others)))(reduce(decompositions.ADD, others, first))


@_computes("Mod")
def modulo(op: Operation, a: Node, b: Node) -> Node:
    name, function = ("fmod", np.fmod) if op.integer("fmod", 0) else ("mod", np.mod)
    return arithmetic(call(name, X, Y), function, a, b)


@RULES.add(
    "Pow",
    types=ARITHMETIC,
    exact_types=True,
    limits={
        "an integer to a float power": lambda op, xs: type_of(xs, 0) != FLOAT and type_of(xs, 1).kind == "f"
    },
)
def power(op: Operation, base: Node, exponent: Node) -> Node:
    return decompositions.power(base, exponent)


@lru_cache(maxsize=256)
def _clip(low: float | None, high: float | None) -> Map:
    return Map(activations.clip(X, low, high))


@_computes("Clip")
def clip(op: Operation, x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    if op.version < 11 and x.dtype == FLOAT:
        return _clip(*[op.number(name) if name in op.attributes else None for name in ("min", "max")])(x)
    lowest, highest = low and scalar(low), high and scalar(high)
    if (low and lowest is None) or (high and highest is None) or x.dtype != FLOAT:
        x = arithmetic(call("max", X, Y), np.maximum, x, low) if low else x
        return arithmetic(call("min", X, Y), np.minimum, x, high) if high else x
    return _clip(lowest, highest)(x)


@RULES.add(*_COMPARISONS, types=NATIVE, folds=True, results=always(BOOL))
def compare(op: Operation, a: Node, b: Node) -> Node:
    return decompositions.compare(_COMPARISONS[op.kind], a, b)


@RULES.add("Not", types=frozenset({BOOL}))
def negate(op: Operation, x: Node) -> Node:
    return Map(decompositions.NOT, BOOL)(x)


@RULES.add("IsNaN", results=always(BOOL))
def is_nan(op: Operation, x: Node) -> Node:
    return Map(call("equal", call("equal", X, X), 0), BOOL)(x)


@RULES.add("IsInf", results=always(BOOL))
def is_infinite(op: Operation, x: Node) -> Node:
    above = call("equal", X, math.inf if op.integer("detect_positive", 1) else math.nan)
    below = call("equal", X, -math.inf if op.integer("detect_negative", 1) else math.nan)
    return Map(call("max", above, below), BOOL)(x)


@RULES.add("Where", types=NATIVE, folds=True, main=1)
def where(op: Operation, condition: Node, a: Node, b: Node) -> Node:
    return decompositions.where(condition, a, b)


def _target(op: Operation) -> DType:
    return computed_type(element_type(op.integer("to")))


@RULES.add("Cast", types=NATIVE, folds=True, results=lambda op, _: [_target(op)], limits=cast_limits(_target))
def cast_to(op: Operation, x: Node) -> Node:
    if op.integer("to") == BFLOAT:
        return Map(call("round_to_bfloat", X))(cast(x, FLOAT))
    return decompositions.cast_to_half(x) if op.integer("to") == HALF else cast(x, _target(op))


@RULES.add(
    "CastLike",
    types=NATIVE,
    folds=True,
    exact_types=True,
    needs_shape=(1,),
    results=lambda op, operands: [type_of(operands, 1)],
    limits={
        "other types": lambda op, operands: (
            type_of(operands, 1) not in NATIVE or type_of(operands, 0) not in NUMBERS
        )
    },
)
def cast_like(op: Operation, x: Node, like: Node) -> Node:
    return cast(x, like.dtype)


@RULES.add("Identity", types=NATIVE, folds=True)
def identity(op: Operation, x: Node) -> Node:
    return x
