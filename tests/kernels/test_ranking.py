"""The kernels that choose elements, on values with many ties and with the extremes of each type."""

import numpy as np
import pytest

from lanewise.graph.operators.ranking import Suppress, TopPositions, TruePositions
from tests.support.graphs import graph_of, tensor, unfixed
from tests.support.guarded import EVERY_TARGET, check, on_host

SPECIAL = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e-42, 3e38, -3e38, 1, -1])


def extremes(dtype):
    if dtype == np.float32:
        return SPECIAL
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max], dtype)


@pytest.mark.parametrize("name", EVERY_TARGET)
def test_top_positions_of_ties_and_extremes(name):
    target, rng = on_host(name), np.random.default_rng(0)
    for number, dtype in enumerate(
        (np.float32, np.float32, np.int64, np.int32, np.uint64, np.uint8, np.int16)
    ):
        for length in (1, target.lanes**2 + 1):
            x = rng.choice(extremes(dtype), (3, length))
            for count in (length, (length + 1) // 2):
                op = TopPositions(count, largest=number % 2 == 0)
                check(graph_of(op, tensor(*x.shape, dtype=dtype)), target, [x])


@pytest.mark.parametrize("name", EVERY_TARGET)
def test_true_positions_from_none_to_all(name):
    target, rng = on_host(name), np.random.default_rng(0)
    for length in (0, 1, target.lanes, 9 * target.lanes + 3):
        for share in (0, 0.05, 0.5, 1):
            graph = graph_of(TruePositions(), tensor(unfixed(length), dtype=bool))
            check(graph, target, [rng.random(length) < share])


@pytest.mark.parametrize("name", EVERY_TARGET)
@pytest.mark.parametrize("inclusive", [False, True])
def test_suppression_of_boxes_on_a_grid(name, inclusive):
    """Many are equal, empty or flipped, and many overlaps are exactly the threshold."""
    target, rng = on_host(name), np.random.default_rng(0)
    for threshold in (0, 0.25, 0.5, 1):
        boxes, scores = rng.integers(0, 7, (2, 150, 4)).astype(np.float32), rng.choice(SPECIAL, (2, 3, 150))
        boxes[0, ::9, 1], boxes[0, ::11, 2], scores[1, 1] = np.nan, np.inf, np.nan
        graph = graph_of(Suppress(140, inclusive), tensor(*boxes.shape), tensor(*scores.shape), tensor())
        check(graph, target, [boxes, scores, np.array(threshold, np.float32)])
