"""Operators that only passes make."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanewise.graph.expression import IDENTITY, Expression
from lanewise.graph.node import FLOAT, Array, DType, Node, Operator
from lanewise.graph.operators.arithmetic import Map
from lanewise.shapes.sizes import Shape

MOST_PICKS = 4096  # the code of a selection grows with its channels


class Pick(NamedTuple):
    input: int
    channel: int


@dataclass(frozen=True)
class Select(Operator):
    """An image whose every channel is a channel of one of the inputs, or zero where the pick is None."""

    picks: tuple[Pick | None, ...]

    def shape(self, *inputs: Node) -> Shape:
        batch, _, height, width = inputs[0].shape
        return batch, len(self.picks), height, width

    def evaluate(self, *inputs: Array) -> Array:
        zero = np.zeros_like(inputs[0][:, 0])
        return np.stack(
            [inputs[pick.input][:, pick.channel] if pick else zero for pick in self.picks], axis=1
        )


@dataclass(frozen=True)
class OverlapAdd(Operator):
    """Each pixel is a sum over a window with no padding. Each tap of the window adds its own selection."""

    taps: tuple[int, int]
    picks: tuple[tuple[Pick | None, ...], ...]  # for each tap, row by row

    def shape(self, *inputs: Node) -> Shape:
        batch, _, height, width = inputs[0].shape
        return batch, len(self.picks[0]), height - self.taps[0] + 1, width - self.taps[1] + 1

    def evaluate(self, *inputs: Array) -> Array:
        windows = np.lib.stride_tricks.sliding_window_view(inputs[0], self.taps, (2, 3))
        taps = zip(np.ndindex(self.taps), self.picks, strict=True)
        with np.errstate(all="ignore"):
            return np.asarray(sum([Select(picks).evaluate(windows[..., *tap]) for tap, picks in taps]))


@dataclass(frozen=True)
class Fused(Operator):
    """`producer` on the first `arity` inputs, then an expression of its result and the other inputs."""

    producer: Operator
    arity: int
    expression: Expression
    element: DType = FLOAT

    @classmethod
    def of(cls, node: Node) -> "Fused":
        """Any operator is one of these, with nothing after it."""
        return node.op if isinstance(node.op, Fused) else cls(node.op, len(node.inputs), IDENTITY, node.dtype)

    def shape(self, *inputs: Node) -> Shape:
        return self.producer.shape(*inputs[: self.arity])

    def dtype(self, *inputs: Node) -> DType:
        return self.element

    def evaluate(self, *inputs: Array) -> Array:
        produced = self.producer.evaluate(*inputs[: self.arity])
        return Map(self.expression, self.element).evaluate(produced, *inputs[self.arity :])
