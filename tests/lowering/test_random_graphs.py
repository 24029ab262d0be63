import pytest

from tests.support.guarded import check, target_with
from tests.support.random_graphs import random_graph
from tests.support.random_tensors import random_tensor_graph


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_match_their_unoptimised_meaning(seed):
    """A tiny cache makes these small images be cut into bands and groups, as real ones are."""
    check(random_graph(seed), target_with((4, 8, 16)[seed % 3], cache_bytes=(16 << 10, 512 << 10)[seed % 2]))


@pytest.mark.parametrize("seed", range(60))
def test_random_tensor_graphs_match_their_unoptimised_meaning(seed):
    check(random_tensor_graph(seed), target_with((4, 8, 16)[seed % 3]))
