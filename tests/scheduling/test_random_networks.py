import pytest

from lanewise.targets import TARGETS
from tests.support.graphs import traced
from tests.support.guarded import check_on_threads, on_host
from tests.support.onnx_models import runtime_session
from tests.support.random_networks import random_network

SEEDS = [seed if seed < 2 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(16)]


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("seed", SEEDS)
def test_real_channel_counts_match_onnx_runtime_with_equal_bits_on_any_threads(seed, name):
    net = random_network(seed * len(TARGETS) + list(TARGETS).index(name))
    model, (x,) = net.model(), net.feeds.values()
    (graph,) = traced(model, x.shape)
    check_on_threads(graph, on_host(name), [x], runtime_session(model)(net.feeds).values())
