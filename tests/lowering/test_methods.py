"""Winograd's method serves trained filters, and leaves alone those whose exact results a model relies on."""

import numpy as np
import pytest

from lanewise.compiler.pipeline import plan_graph
from tests.support.graphs import traced
from tests.support.guarded import ONE_OF_EACH_WIDTH, on_host, run_guarded
from tests.support.onnx_models import Net, filters, noise, runtime_session

SHAPE = 64, 64, 3, 3
MASK = np.kron(noise(1, 1, 5, 5) > 0, np.ones((1, 64, 6, 6))).astype(np.float32)
WHOLE_NUMBERS = {
    "ones": np.ones(SHAPE),
    "integers": (noise(*SHAPE) * 3).round(),
    "laplacian": np.broadcast_to([[0, 1, 0], [1, -4, 1], [0, 1, 0]], SHAPE),
}
FRACTIONS = {
    "box": np.full(SHAPE, 1 / 576),
    "blur": np.broadcast_to(np.outer([1, 2, 1], [1, 2, 1]) / 16, SHAPE),
    "scaled laplacian": np.eye(64)[:, :, None, None] * np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]]) * 0.3,
    "mixed edge filters": noise(64, 64, 1, 1) * np.array([[1, 1, 1], [1, -8, 1], [1, 1, 1]]),
    "one among trained filters": np.concatenate([filters(63, 64, 3, 3), np.ones((1, 64, 3, 3))]),
}


def masked(weights, norm=None):
    """A batch norm is folded into the weights only if trained weights follow it."""
    net = Net()
    y = net.Conv(net.input(MASK), weights.astype(np.float32), pads=[1] * 4)
    if norm:
        zeros = np.zeros(64, np.float32)
        y = net.BatchNormalization(y, noise(64), zeros, zeros, abs(noise(64, seed=1)))
    if norm == "folded":
        net.Conv(y, filters(64, 64, 1, 1))
    return net


def ours_and_theirs(net, name):
    (graph,), (expected,) = traced(net.model(), MASK.shape), runtime_session(net.model())(net.feeds).values()
    return run_guarded(graph, [MASK], on_host(name))[0], expected


@pytest.mark.parametrize("name", ONE_OF_EACH_WIDTH)
def test_trained_filters_of_this_size_go_by_winograd(name):
    (graph,) = traced(masked(filters(*SHAPE), "folded").model(), MASK.shape)
    assert any("winograd" in step.label.lower() for step in plan_graph(graph, on_host(name), 1).steps)


@pytest.mark.parametrize("name", ONE_OF_EACH_WIDTH)
@pytest.mark.parametrize("kind", WHOLE_NUMBERS)
def test_sums_of_whole_numbers_are_exact(kind, name):
    np.testing.assert_array_equal(*ours_and_theirs(masked(WHOLE_NUMBERS[kind]), name))


@pytest.mark.parametrize("norm", [None, "last", "folded"])
@pytest.mark.parametrize("kind", WHOLE_NUMBERS | FRACTIONS)
def test_the_holes_of_a_mask_give_exact_zeros(kind, norm):
    found, expected = ours_and_theirs(masked((WHOLE_NUMBERS | FRACTIONS)[kind], norm), "avx2")
    in_a_hole = ours_and_theirs(masked(np.ones(SHAPE)), "avx2")[1] == 0
    assert in_a_hole.any() and not found[in_a_hole].any()
    np.testing.assert_allclose(found, expected, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize("name", ONE_OF_EACH_WIDTH)
def test_a_tap_that_is_left_out_gives_exact_zeros(name):
    net, x = Net(), noise(1, 64, 30, 30)
    x[..., 9:12, 10] = x[..., 10, 9:12] = 0
    net.Conv(net.input(x), filters(*SHAPE) * np.float32([[0, 1, 0], [1, 1, 1], [0, 1, 0]]), pads=[1] * 4)
    (graph,) = traced(net.model(), x.shape)
    assert not run_guarded(graph, [x], on_host(name))[0][..., 10, 10].any()
