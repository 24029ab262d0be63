"""Operators that rescale each row by statistics of its own. A row is the elements along some axes."""

import math
from dataclasses import dataclass

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.expression import Expression
from lanewise.graph.node import FLOAT, Array, Node, Operator
from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce
from lanewise.graph.operators.movement import broadcast_shapes
from lanewise.shapes.sizes import Shape


@dataclass(frozen=True)
class Rowwise(Operator):
    axes: tuple[int, ...]

    def shape(self, *inputs: Node) -> Shape:
        (x,) = inputs
        Reduce("sum", self.axes).shape(x)
        if x.dtype != FLOAT:
            raise ModelError(f"expected float32, found {x.dtype}")
        return x.shape


@dataclass(frozen=True)
class Softmax(Rowwise):
    """A row is all NaN if it holds NaN or +inf, or nothing but -inf."""

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0].astype(np.float64)
        with np.errstate(all="ignore"):
            powers = np.exp(x - x.max(self.axes, keepdims=True, initial=-np.inf))
            return np.asarray(powers / powers.sum(self.axes, keepdims=True), FLOAT)


@dataclass(frozen=True)
class Normalise(Rowwise):
    """x / sqrt(mean(x * x) + epsilon). If `centred`, the mean is first taken off x."""

    epsilon: float
    centred: bool = True

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0].astype(np.float64)
        count = math.prod([x.shape[axis] for axis in self.axes])
        with np.errstate(all="ignore"):
            if self.centred:
                x = x - x.sum(self.axes, keepdims=True) / count
            variance = (x * x).sum(self.axes, keepdims=True) / count
            return np.asarray(x / np.sqrt(variance + self.epsilon), FLOAT)


@dataclass(frozen=True)
class NormaliseChannels(Operator):
    """`Normalise` over the channels of each pixel of an image. Their number is fixed."""

    epsilon: float
    centred: bool

    def shape(self, *inputs: Node) -> Shape:
        return inputs[0].shape

    def evaluate(self, *inputs: Array) -> Array:
        return Normalise((1,), self.epsilon, self.centred).evaluate(*inputs)


@dataclass(frozen=True)
class Attention(Operator):
    """weighting(softmax(scoring(queries @ keys.T))) @ values, for matrices with a row for each token.

    Inputs: queries, keys, values, then operands such as scales and masks, which broadcast over the scores.
    They are the arguments of both expressions, after the score or the probability.
    """

    scoring: Expression
    weighting: Expression

    def shape(self, *inputs: Node) -> Shape:
        queries, _, values, *_ = inputs
        batch = broadcast_shapes(*[x.shape[:-2] for x in inputs])
        return *batch, queries.shape[-2], values.shape[-1]

    def evaluate(self, *inputs: Array) -> Array:
        queries, keys, values, *operands = inputs
        scores = Map(self.scoring).evaluate(MatMul().evaluate(queries, keys.swapaxes(-1, -2)), *operands)
        probabilities = Softmax((scores.ndim - 1,)).evaluate(scores)
        return MatMul().evaluate(Map(self.weighting).evaluate(probabilities, *operands), values)
