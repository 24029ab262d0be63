import pytest

from tests.kernels.cases import FAMILIES
from tests.support.guarded import check, target_with


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_kernels_match_their_numpy_meaning(family, lanes):
    for number, graph in enumerate(family(lanes)):
        print(number, graph)
        check(graph, target_with(lanes))
