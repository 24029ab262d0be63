from dataclasses import replace

import pytest

from lanewise.targets import TARGETS
from tests.support.guarded import check, on_host
from tests.support.random_graphs import random_graph
from tests.support.random_tensors import random_tensor_graph


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_match_their_unoptimised_meaning(seed):
    """A tiny cache makes these small images be cut into bands and groups, as real ones are."""
    target = on_host(list(TARGETS)[seed % len(TARGETS)])
    check(random_graph(seed), target if seed % 2 else replace(target, cache_bytes=16 << 10))


@pytest.mark.parametrize("seed", range(60))
def test_random_tensor_graphs_match_their_unoptimised_meaning(seed):
    check(random_tensor_graph(seed), on_host(list(TARGETS)[seed % len(TARGETS)]))
