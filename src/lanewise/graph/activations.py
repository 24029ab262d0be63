"""Activations, as formulas over the primitives."""

import math

from lanewise.graph.expression import Expression, Term, call


def clip(x: Expression, low: Term | None, high: Term | None) -> Expression:
    x = x if low is None else call("max", x, low)
    return x if high is None else call("min", x, high)


def relu(x: Expression) -> Expression:
    return clip(x, 0, None)


def relu6(x: Expression) -> Expression:
    return clip(x, 0, 6)


def leaky_relu(x: Expression, slope: Term = 0.01) -> Expression:
    return call("piecewise", x, 0, x * slope, x)


def sigmoid(x: Expression) -> Expression:
    return call("sigmoid", x)


def tanh(x: Expression) -> Expression:
    return call("tanh", x)


def silu(x: Expression) -> Expression:
    return x * sigmoid(x)


def hard_sigmoid(x: Expression, slope: float = 1 / 6, offset: float = 0.5) -> Expression:
    return clip(x * slope + offset, 0, 1)


def hard_swish(x: Expression) -> Expression:
    return x * hard_sigmoid(x)


def gelu(x: Expression) -> Expression:
    return x * (call("erf", x * math.sqrt(0.5)) * 0.5 + 0.5)
