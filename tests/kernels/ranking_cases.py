"""Families of the kernels that choose elements."""

from functools import partial

import numpy as np

from lanewise.graph.expression import X, call
from lanewise.graph.node import FLOAT, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Transpose
from lanewise.graph.operators.ranking import Suppress, TopPositions, TruePositions
from tests.support.graphs import graph_of, tensor, unfixed


def around_levels(lanes):
    """Lengths at which a tournament gains a level."""
    return 1, 2, *[lanes**power + more for power in (1, 2, 3) for more in (-1, 0, 1)]


def top_positions(lanes):
    for length in around_levels(lanes):
        yield graph_of(TopPositions(unfixed(length)), tensor(2, unfixed(length)))
    yield graph_of(lambda x: TopPositions(3, largest=False)(Transpose((1, 2, 0))(x)), tensor(50, 9, 11))
    for dtype in ("int8", "int32", "int64"):
        yield graph_of(TopPositions(40), tensor(300, dtype=dtype))


def true_positions(lanes):
    def above(x, threshold):
        return TruePositions()(Map(call("less", threshold, X), np.dtype(bool))(x))

    for length in (1, lanes - 1, lanes, lanes + 1, 1000):
        for threshold in (-1, 2):
            yield graph_of(partial(above, threshold=threshold), tensor(unfixed(length)))


def suppression(lanes):
    def suppress(boxes, scores, count):
        return Suppress(count)(boxes, scores, constant(0.4, FLOAT))

    for length in around_levels(lanes)[:8]:
        for count in (length, min(length, lanes + 1)):
            build = partial(suppress, count=unfixed(count))
            yield graph_of(build, tensor(2, unfixed(length), 4), tensor(2, 3, unfixed(length)))

    def within_labels(boxes, scores, numbers):
        labels = Map(call("less", 0, X))(numbers)
        return Suppress(boxes.shape[1])(boxes, scores, constant(0.1, FLOAT), labels)

    for length in map(unfixed, (1, lanes + 1, 100)):
        yield graph_of(within_labels, tensor(2, length, 4), tensor(2, 3, length), tensor(2, length))
