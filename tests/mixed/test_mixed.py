import pytest

from tests.mixed.running import FAILED, NO_ORACLE, outcomes
from tests.support.availability import require_module


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(20, 40), id="quick"),
        pytest.param([*range(20), *range(40, 700)], id="long", marks=pytest.mark.slow),
    ],
)
def test_mixed_graphs_match_their_oracles(seeds):
    require_module("ai_edge_litert")
    found = list(outcomes(seeds))
    failures = [str(outcome) for outcome in found if outcome.verdict == FAILED]
    assert not failures, "\n\n".join(failures)
    assert sum(outcome.verdict == NO_ORACLE for outcome in found) <= 0.03 * len(seeds)
