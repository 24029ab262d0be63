"""ONNX's elementwise operators."""

import math
from collections.abc import Callable
from functools import lru_cache, reduce

import numpy as np

from lanewise.graph import activations
from lanewise.graph.expression import Expression, X, Y, Z, call
from lanewise.graph.node import FLOAT, Array, DType, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Broadcast
from lanewise.importers import decompositions
from lanewise.importers.decompositions import (
    cast,
    cast_limits,
    check_same_type,
    computed_type,
    folded,
    scalar,
)
from lanewise.importers.dtypes import BOOL, EXACT, NATIVE
from lanewise.importers.onnx.tensors import element_type
from lanewise.importers.operation import Operation
from lanewise.importers.registry import Operands, Rules, always, operand, type_of

RULES = Rules()

_SOFTPLUS = activations.relu(X) + decompositions.log1p(call("exp", -call("abs", X)))

# Each activation's formula, and the default of each attribute that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Expression], dict[str, float]]] = {
    "Ceil": (lambda: decompositions.CEIL, {}),
    "Celu": (lambda alpha: decompositions.elu(alpha, X / alpha), {"alpha": 1.0}),
    "Elu": (decompositions.elu, {"alpha": 1.0}),
    "Erf": (lambda: call("erf", X), {}),
    "Exp": (lambda: call("exp", X), {}),
    "Floor": (lambda: call("floor", X), {}),
    "HardSigmoid": (lambda *line: activations.hard_sigmoid(X, *line), {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (lambda: activations.hard_swish(X), {}),
    "LeakyRelu": (lambda alpha: activations.leaky_relu(X, alpha), {"alpha": 0.01}),
    "Log": (lambda: call("log", X), {}),
    "Mish": (lambda: X * activations.tanh(_SOFTPLUS), {}),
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
    "Sign": (lambda: decompositions.SIGN, {}),
    "Softplus": (lambda: _SOFTPLUS, {}),
    "Softsign": (lambda: X / (call("abs", X) + 1), {}),
    "Sqrt": (lambda: call("sqrt", X), {}),
    "Swish": (lambda alpha: X * activations.sigmoid(X if alpha == 1 else X * alpha), {"alpha": 1.0}),
    "Tanh": (lambda: activations.tanh(X), {}),
    "ThresholdedRelu": (lambda alpha: call("where", call("less", alpha, X), X, 0), {"alpha": 1.0}),
}

# The operator on float32, and the NumPy function for constants of other types.
_ARITHMETIC: dict[str, tuple[Map, Callable[..., Array]]] = {
    "Abs": (Map(call("abs", X)), np.abs),
    "Neg": (Map(-X), np.negative),
    "Add": (decompositions.ADD, np.add),
    "Sub": (decompositions.SUBTRACT, np.subtract),
    "Mul": (decompositions.MULTIPLY, np.multiply),
    "Div": (Map(X / Y), decompositions.truncated_quotient),
    "Max": (Map(call("max", X, Y)), np.maximum),
    "Min": (Map(call("min", X, Y)), np.minimum),
    "Sum": (decompositions.ADD, np.add),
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


@RULES.add("Abs", "Neg", folds=True)
def unary(op: Operation, x: Node) -> Node:
    operator, function = _ARITHMETIC[op.kind]
    return operator(x) if x.dtype == FLOAT else folded(function, x)


@RULES.add("Add", "Sub", "Mul", "Div", folds=True)
def binary(op: Operation, a: Node, b: Node) -> Node:
    check_same_type(a, b)
    operator, function = _ARITHMETIC[op.kind]
    return operator(a, b) if a.dtype == FLOAT else folded(function, a, b)


@RULES.add("Max", "Min", "Sum", folds=True)
def variadic(op: Operation, first: Node, *others: Node) -> Node:
    return reduce(lambda a, b: binary(op, a, b), others, first)


@RULES.add("Mean")
def average(op: Operation, first: Node, *others: Node) -> Node:
    return Map(X / (1 + len(others)))(reduce(decompositions.ADD, others, first))


@RULES.add("Mod", types=frozenset(), folds=True)
def modulo(op: Operation, a: Node, b: Node) -> Node:
    return folded(np.fmod if op.integer("fmod", 0) else np.mod, a, b)


@RULES.add("Pow")
def power(op: Operation, base: Node, exponent: Node) -> Node:
    return decompositions.power(base, exponent)


@lru_cache(maxsize=256)
def _clip(low: float | None, high: float | None) -> Map:
    return Map(activations.clip(X, low, high))


@RULES.add("Clip")
def clip(op: Operation, x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    if op.version < 11:
        return _clip(*[op.number(name) if name in op.attributes else None for name in ("min", "max")])(x)
    lowest, highest = low and scalar(low), high and scalar(high)
    if (low and lowest is None) or (high and highest is None):
        x = Map(call("max", X, Y))(x, low) if low else x
        return Map(call("min", X, Y))(x, high) if high else x
    return _clip(lowest, highest)(x)


@RULES.add(*_COMPARISONS, types=EXACT, folds=True, results=always(BOOL))
def compare(op: Operation, a: Node, b: Node) -> Node:
    return Map(decompositions.COMPARISONS[_COMPARISONS[op.kind]], BOOL)(a, b)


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


@RULES.add("Where", types=EXACT, folds=True, main=1)
def where(op: Operation, condition: Node, a: Node, b: Node) -> Node:
    return Map(call("where", X, Y, Z), a.dtype)(condition, a, b)


def _target(op: Operation) -> DType:
    return computed_type(element_type(op.integer("to")))


@RULES.add("Cast", types=NATIVE, folds=True, results=lambda op, _: [_target(op)], limits=cast_limits(_target))
def cast_to(op: Operation, x: Node) -> Node:
    return cast(x, _target(op))


@RULES.add(
    "CastLike",
    types=EXACT,
    measured=(1,),
    results=lambda op, operands: [type_of(operands, 1)],
    limits={"a target that is not float32": lambda op, operands: type_of(operands, 1) != FLOAT},
)
def cast_like(op: Operation, x: Node, like: Node) -> Node:
    return cast(x, FLOAT)


@RULES.add("Identity", types=NATIVE, folds=True)
def identity(op: Operation, x: Node) -> Node:
    return x


def _may_train(op: Operation, operands: Operands) -> bool:
    training = operand(operands, 2)
    return training is not None and (training.constant is None or scalar(training.constant) != 0)


@RULES.add(
    "Dropout",
    measured=(1,),
    results=lambda op, operands: (FLOAT, BOOL if op.version >= 10 else FLOAT),
    limits={"training_mode": _may_train},
)
def dropout(op: Operation, x: Node, ratio: Node | None = None, training: Node | None = None) -> list[Node]:
    return [x, Broadcast(x.shape)(constant(True))]
