"""Formulas and their intervals, against their values at every point."""

import numpy as np

from lanewise.covering.formulas import Between, Formulas, hull
from tests.covering.random_formulas import Grid

SEEDS = range(500)


def test_at_a_point_the_interval_is_the_value():
    for seed in SEEDS:
        grid = Grid.seeded(Formulas(), seed)
        for form, values in (grid.whole(), grid.fraction()):
            low, high = grid.evaluated(form)
            assert (low == values).all() and (high == values).all(), seed


def test_a_span_holds_every_value():
    exact = 0
    for seed in SEEDS:
        grid = Grid.seeded(Formulas(), seed)
        for form, values in (grid.whole(), grid.fraction()):
            for domain in (grid.domain, grid.part(), grid.part()):
                span, within = grid.formulas.span(form, domain), values[grid.inside(domain)]
                assert span.low <= within.min() and within.max() <= span.high, seed
                exact += span == (np.floor(within.min()), np.ceil(within.max()))
    assert exact > 3 * len(SEEDS)  # half of them; a span of all numbers would hold every value too


def test_a_divisor_of_zero_counts_as_one():
    formulas = Formulas()
    a, b = formulas.variable("a"), formulas.variable("b")
    grid = Grid(formulas, {a: Between(-5, 7), b: Between(-2, 3)}, None)
    form = formulas.apply("//", formulas.of_variable(a), formulas.of_variable(b))
    expected = grid.columns[a] // np.where(grid.columns[b] == 0, 1, grid.columns[b])
    np.testing.assert_array_equal(grid.evaluated(form), [expected] * 2)
    assert formulas.span(form, grid.domain) == (-7, 7)


def test_a_restricted_formula_keeps_its_values_and_loses_the_variables_that_are_fixed():
    for seed in SEEDS:
        grid = Grid.seeded(Formulas(), seed)
        (form, values), domain = grid.whole(), grid.part()
        domain[0] = Between(domain[0].low, domain[0].low)
        restricted = grid.formulas.restricted(form, domain, {})
        assert 0 not in grid.formulas.variables(restricted), seed
        assert (grid.evaluated(restricted)[0] == values)[grid.inside(domain)].all(), seed


def test_a_hull_has_the_variables_of_both():
    first, second = (
        {0: Between(2, 3), 1: Between(0, 9)},
        {0: Between(6, 8), 1: Between(1, 2), 2: Between(5, 5)},
    )
    assert hull(first, second) == hull(second, first) == {0: (2, 8), 1: (0, 9), 2: (5, 5)}
