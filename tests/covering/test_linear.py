"""Contradictions that are found without trying values."""

import pytest

from lanewise.covering.conditions import condition
from lanewise.covering.formulas import Between, Formulas
from lanewise.covering.linear import is_contradictory
from tests.covering.random_formulas import Grid


def test_conditions_that_some_point_meets_are_no_contradiction():
    found = 0
    for seed in range(1500):
        grid = Grid.seeded(Formulas(), seed, widest=10)
        truths = grid.conditions()
        if is_contradictory(grid.formulas, list(truths), grid.domain):
            assert not grid.everywhere(truths.values()).any(), seed
            found += 1
    assert found > 50


@pytest.mark.parametrize(("area", "expected"), [(99 * 98, False), (99 * 98 + 1, True)])
def test_differences_bound_their_product(area, expected):
    """a < b < c <= a + 100, and (c - a - 1) * (c - b - 1) is at least the area."""
    formulas = Formulas()
    a, b, c = map(formulas.of_variable, variables := list(map(formulas.variable, "abc")))
    one, most = formulas.constant(1), formulas.apply("+", a, formulas.constant(100))
    sides = [formulas.apply("-", formulas.apply("-", c, x), one) for x in (a, b)]
    pairs = [(formulas.apply("+", a, one), b), (formulas.apply("+", b, one), c), (c, most)]
    pairs.append((formulas.constant(area), formulas.product(sides)))
    conditions = [condition(formulas, "<=", *pair, is_whole=True) for pair in pairs]
    assert (
        is_contradictory(formulas, conditions, dict.fromkeys(variables, Between(-(2**31), 2**31))) == expected
    )
