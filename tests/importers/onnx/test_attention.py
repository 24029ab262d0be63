"""Causality, windows and masks of ONNX's Attention, against its definition in NumPy."""

import numpy as np
import pytest

import lanewise
from tests.support.graphs import plans_of
from tests.support.onnx_models import Net, noise

REACHES = [
    {"is_causal": 1},
    {"is_causal": 1, "left_window_size": 2},
    {"left_window_size": 0},
    {"right_window_size": 3},
    {"left_window_size": 1, "right_window_size": 1},
]


def defined(q, k, v, visible, past, is_causal=0, left_window_size=-1, right_window_size=-1):
    ahead = np.arange(k.shape[2]) - np.arange(past, past + q.shape[2])[:, None]
    if is_causal or right_window_size >= 0:
        visible = visible & (ahead <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        visible = visible & (-ahead <= left_window_size)
    powers = np.exp(np.float64(q) @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])) * visible
    return powers / np.maximum(powers.sum(3, keepdims=True), 1e-99) @ v


@pytest.mark.parametrize("mask", [None, "by key", "whole"])
@pytest.mark.parametrize("reach", REACHES, ids=lambda reach: "-".join(reach))
def test_a_query_sees_only_the_keys_in_its_reach(reach, mask):
    """Some see none, as when there are more queries than keys, and give zeros."""
    net, names = Net(25), ["queries", "keys", "keys"]
    q, k, v = (net.input(noise(2, 2, 3, 8), [2, 2, name, 8]) for name in names)
    given = mask and net.input(
        np.ones((2, 1, 1, 3), bool), [2, 1, "queries" if mask == "whole" else 1, "keys"]
    )
    net.Attention(q, k, v, *[given] * bool(mask), **reach)
    model = lanewise.load(net.model())
    for queries, keys in ((1, 20), (3, 3), (21, 9), (18, 35)):
        arrays = [noise(2, 2, n, 8, seed=seed) for seed, n in enumerate((queries, keys, keys))]
        visible = noise(2, 1, queries if mask == "whole" else 1, keys, seed=5) > 0.2 if mask else True
        found = model(*arrays, *[visible] * bool(mask))
        np.testing.assert_allclose(found, defined(*arrays, visible, 0, **reach), atol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_number_in_the_mask_shows_even_beyond_the_window(bad):
    net, x, mask = Net(25), noise(1, 1, 2, 4), np.float32([[-np.inf, bad]])
    tokens = net.input(x)
    net.Attention(tokens, tokens, tokens, net.input(mask), is_causal=1)
    assert np.isnan(lanewise.load(net.model())(x, mask)).all()


def test_places_count_from_the_end_of_the_past():
    net, reach = Net(25), {"is_causal": 1, "left_window_size": 4}
    new, past, visible = noise(1, 2, 2, 8), noise(1, 2, 9, 8, seed=1), np.arange(11) % 4 == 1
    x, before = net.input(new), net.input(past)
    y, *_ = net.Attention(x, x, x, net.input(visible[None]), before, before, outputs=3, **reach)
    found, whole = lanewise.load(net.model(y))(new, past, visible[None]), np.concatenate([past, new], 2)
    np.testing.assert_allclose(found, defined(new, whole, whole, visible, 9, **reach), atol=1e-5)


@pytest.mark.parametrize("tokens", [3000, "tokens"])
@pytest.mark.parametrize("has_mask", [False, True])
def test_nothing_as_large_as_the_scores_is_made(has_mask, tokens):
    net, feeds = (
        Net(25),
        {"x0": noise(1, 1, 3000, 4)} | ({"x1": np.ones((1, 3000), bool)} if has_mask else {}),
    )
    x = net.input(feeds["x0"], [1, 1, tokens, 4])
    masks = [net.input(feeds["x1"], [1, tokens])] if has_mask else []
    net.Attention(x, x, x, *masks, is_causal=1, left_window_size=100)
    (plan,) = plans_of(lanewise.load(net.model()), feeds)
    assert max(step.bytes for step in plan.steps) < 3000 * 100
