"""Conditions, and what `narrowed` makes of them, against their truth at every point."""

import math
from collections import Counter

from lanewise.covering.conditions import Condition, condition, narrowed
from lanewise.covering.formulas import Between, Formulas
from tests.covering.random_formulas import Grid

SEEDS = range(800)


def test_a_condition_holds_where_its_comparison_does():
    for seed in SEEDS:
        grid = Grid.seeded(Formulas(), seed)
        for left in (grid.whole(1), grid.whole(), grid.fraction()):
            found, truth = grid.comparison(left)
            assert ((grid.truth_of(found) if isinstance(found, Condition) else found) == truth).all(), seed


def test_narrowing_neither_loses_nor_gains_a_point():
    outcomes = Counter()
    for seed in SEEDS:
        grid = Grid.seeded(Formulas(), seed)
        truths = grid.conditions()
        expected, found = grid.everywhere(truths.values()), narrowed(grid.formulas, truths, grid.domain)
        if found is None:
            assert not expected.any(), seed
            outcomes["contradiction"] += 1
        else:
            left = grid.everywhere(map(grid.truth_of, found.conditions))
            assert ((left & grid.inside(found.domain)) == expected).all(), seed
            outcomes["same domain" if found.domain == grid.domain else "smaller domain"] += 1
    assert len(outcomes) == 3 and min(outcomes.values()) > 50


def test_conditions_on_one_variable_move_into_the_domain_however_they_are_scaled():
    formulas = Formulas()
    x, number = formulas.of_variable(variable := formulas.variable("x")), formulas.constant
    scaled = formulas.apply("-", number(5), formulas.product([x], 3))
    conditions = [
        condition(formulas, "<", scaled, number(-4), is_whole=True),  # so x > 3
        condition(formulas, "!=", x, number(4), is_whole=True),
        condition(formulas, "!=", x, number(7), is_whole=True),
        Condition(x, 20, math.inf, is_inside=False),
    ]
    assert narrowed(formulas, conditions, {variable: Between(0, 99)}) == (
        [conditions[2]],
        {variable: (5, 19)},
    )
