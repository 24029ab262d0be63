"""Operators that only passes make."""

from dataclasses import dataclass

import numpy as np

from lanewise.graph.expression import Expression
from lanewise.graph.node import Array, Node, Operator
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.sizes import Shape

Pick = tuple[int, int] | None

MOST_PICKS = 4096  # the code of a selection grows with its channels


@dataclass(frozen=True)
class Select(Operator):
    """An image whose every channel is a channel of one of the inputs, or zero where the pick is None."""

    picks: tuple[Pick, ...]

    def shape(self, *inputs: Node) -> Shape:
        batch, _, height, width = inputs[0].shape
        return batch, len(self.picks), height, width

    def evaluate(self, *inputs: Array) -> Array:
        zero = np.zeros_like(inputs[0][:, 0])
        return np.stack([inputs[pick[0]][:, pick[1]] if pick else zero for pick in self.picks], axis=1)


@dataclass(frozen=True)
class Fused(Operator):
    """`producer` on the first `arity` inputs, then an expression of its result and the other inputs."""

    producer: Operator
    arity: int
    expression: Expression

    def shape(self, *inputs: Node) -> Shape:
        return self.producer.shape(*inputs[: self.arity])

    def evaluate(self, *inputs: Array) -> Array:
        produced = self.producer.evaluate(*inputs[: self.arity])
        return Map(self.expression).evaluate(produced, *inputs[self.arity :])
