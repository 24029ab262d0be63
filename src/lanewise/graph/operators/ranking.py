"""Operators that choose elements by their values, and give their positions.

A result has room for the most that can be chosen, so its shape does not depend on the values.
"""

import math
from dataclasses import dataclass

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, INT32, Array, DType, Node, Operator
from lanewise.shapes.sizes import Dim, Shape, specialise

BAD_THRESHOLD = "the threshold of intersection over union must be from 0 to 1"
_LONGEST_ROW = 1 << 29  # the tournament over a row must have 32-bit positions


class Choice(Operator):
    def dtype(self, *inputs: Node) -> DType:
        return INT32

    @staticmethod
    def _check_count(count: Dim, x: Node) -> None:
        if not x.rank or x.shape[-1] > _LONGEST_ROW:
            raise ModelError(f"expected an axis of at most {_LONGEST_ROW} elements, found shape {x.shape}")
        if not 0 <= count <= x.shape[-1]:
            raise ModelError(f"cannot choose {count} of {x.shape[-1]} elements")


def _best_first(x: Array) -> Array:
    """Positions along the last axis, from the largest down. NaN comes first, and ties stay in order."""
    return np.asarray(x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1])


@dataclass(frozen=True)
class TopPositions(Choice):
    """Of the `count` largest or smallest along the last axis, best first.

    Of equal elements the earlier comes first. NaN is larger than any number.
    """

    count: Dim
    largest: bool = True

    def shape(self, *inputs: Node) -> Shape:
        (x,) = inputs
        self._check_count(self.count, x)
        return *x.shape[:-1], self.count

    def evaluate(self, *inputs: Array) -> Array:
        order = _best_first(inputs[0]) if self.largest else np.argsort(inputs[0], kind="stable")
        return order[..., : specialise(self.count)].astype(INT32)


@dataclass(frozen=True)
class TruePositions(Choice):
    """Of a vector of booleans. Zeros follow them, up to its length, and then comes their number."""

    def shape(self, *inputs: Node) -> Shape:
        (flags,) = inputs
        if flags.rank != 1 or flags.dtype != np.bool_:
            raise ModelError(f"expected a vector of booleans, found {flags.dtype} {flags.shape}")
        self._check_count(0, flags)
        return (flags.shape[0] + 1,)

    def evaluate(self, *inputs: Array) -> Array:
        found = np.flatnonzero(inputs[0])
        return np.concatenate([found, np.zeros(len(inputs[0]) - len(found)), [len(found)]]).astype(INT32)


@dataclass(frozen=True)
class Suppress(Choice):
    """Greedy non-maximum suppression: the boxes that each class of each image keeps, best first, then -1.

    Inputs: boxes (images, n, 4) as two opposite corners, scores (images, classes, n), and a threshold. A box
    is dropped if its score is NaN, or if its intersection over union with one that is kept is above the
    threshold, or equal to it where that is `inclusive`. Of equal scores the earlier comes first.

    A fourth input may give each box a label (images, n). Only boxes with equal labels then drop each other.
    """

    count: Dim
    inclusive: bool = False

    def shape(self, *inputs: Node) -> Shape:
        boxes, scores, threshold, *labels = inputs
        if any(x.shape != boxes.shape[:2] for x in labels):
            raise ModelError(f"labels of shape {labels[0].shape} do not fit boxes of shape {boxes.shape}")
        if scores.rank != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
            raise ModelError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
        if any(x.dtype != FLOAT for x in inputs) or threshold.shape:
            raise ModelError("expected boxes, scores and one threshold, all of float32")
        if threshold.is_constant:
            self._check_threshold(threshold.value())
        self._check_count(self.count, scores)
        return *scores.shape[:2], self.count

    @staticmethod
    def _check_threshold(threshold: Array) -> None:
        if not 0 <= threshold <= 1:
            raise ModelError(f"{BAD_THRESHOLD}, but is {threshold}")

    def effort(self, node: Node) -> Dim:
        return math.prod(node.inputs[1].shape) * (1000 + self.count)

    def evaluate(self, *inputs: Array) -> Array:
        boxes, scores, threshold, *labels = inputs
        self._check_threshold(threshold)
        result = np.full((*scores.shape[:2], specialise(self.count)), -1, INT32)
        overlaps = np.greater_equal if self.inclusive else np.greater
        for image, row in np.ndindex(scores.shape[:2]):
            order = _best_first(scores[image, row])
            left = order[~np.isnan(scores[image, row, order])]
            for rank in range(specialise(self.count)):
                if not len(left):
                    break
                result[image, row, rank], left = left[0], left[1:]
                shares = _intersection_over_union(boxes[image, result[image, row, rank]], boxes[image, left])
                are_rivals = (
                    not labels or labels[0][image, left] == labels[0][image, result[image, row, rank]]
                )
                left = left[~(overlaps(shares, threshold) & are_rivals)]
        return result


def _intersection_over_union(box: Array, others: Array) -> Array:
    """Zero where it is not a number."""
    with np.errstate(all="ignore"):
        low, high = np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])
        lows, highs = np.minimum(others[:, :2], others[:, 2:]), np.maximum(others[:, :2], others[:, 2:])
        shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(axis=1)
        return np.asarray(np.fmax(shared / ((high - low).prod() + (highs - lows).prod(axis=1) - shared), 0))
