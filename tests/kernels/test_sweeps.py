import pytest

from tests.kernels.cases import FAMILIES
from tests.support.guarded import EVERY_TARGET, check, on_host


@pytest.mark.parametrize("name", EVERY_TARGET)
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_kernels_match_their_numpy_meaning(family, name):
    target = on_host(name)
    for number, graph in enumerate(family(target.lanes)):
        print(number, graph)
        check(graph, target)
