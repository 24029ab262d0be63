"""The solver, against a look at every point."""

import pytest

from lanewise.covering import solver
from lanewise.covering.conditions import condition
from lanewise.covering.formulas import Between, Formulas
from lanewise.covering.solver import Solver, Undecided
from tests.covering.random_formulas import Grid


def solver_for(formulas):
    return Solver(formulas, lambda variable, span: (span.low + span.high) // 2)


def assert_solves(seeds, widest):
    solved = 0
    for seed in seeds:
        grid = Grid.seeded(Formulas(), seed, widest)
        shared = solver_for(grid.formulas)  # which remembers its answers
        truths = grid.conditions()
        for domain in (grid.domain, grid.part()):
            expected = grid.everywhere(truths.values()) & grid.inside(domain)
            point = shared.point(list(truths), domain)
            assert (point is not None) == expected.any(), seed
            if point is not None:
                assert point.keys() == domain.keys(), seed
                assert expected[grid.inside({x: (n, n) for x, n in point.items()})].tolist() == [True], seed
                solved += 1
    assert 0.2 < solved / (2 * len(seeds)) < 0.8  # both outcomes are common


def test_it_finds_a_point_exactly_when_there_is_one():
    assert_solves(range(500), widest=16)


def test_it_does_so_by_cases_when_the_search_gives_up(monkeypatch):
    monkeypatch.setattr(solver, "_MOST_BOXES", 1)
    monkeypatch.setattr(solver, "_MOST_FAILURES", 1 << 20)
    assert_solves(range(400), widest=6)


def test_it_does_so_with_more_boxes_than_are_judged_at_once(monkeypatch):
    monkeypatch.setattr(solver, "_BATCH", 2)
    assert_solves(range(300), widest=10)


@pytest.mark.slow
def test_it_does_so_in_wide_domains():
    assert_solves(range(1000, 2500), widest=60)


def test_the_guards_that_may_fail_are_those_that_fail_somewhere():
    for seed in range(300):
        grid = Grid.seeded(Formulas(), seed, widest=24)
        truths = grid.conditions()
        expected = [given for given, truth in truths.items() if not truth.all()]
        assert solver_for(grid.formulas).may_fail(list(truths), grid.domain) == expected, seed


def area_is(formulas, area):
    """The conditions and the domain, for sides of which the first is the shorter."""
    variables = [formulas.variable(name) for name in ("height", "width")]
    sides = list(map(formulas.of_variable, variables))
    conditions = [
        condition(formulas, "==", formulas.product(sides), formulas.constant(area), is_whole=True),
        condition(formulas, "<", *sides, is_whole=True),
    ]
    return conditions, dict.fromkeys(variables, Between(2, 5000))


def test_one_point_among_millions():
    formulas = Formulas()
    assert solver_for(formulas).point(*area_is(formulas, 1009 * 3001)) == {0: 1009, 1: 3001}
    assert solver_for(formulas).point(*area_is(formulas, 1_000_003)) is None  # a prime


def test_a_search_that_is_given_up_is_not_taken_for_a_proof(monkeypatch):
    monkeypatch.setattr(solver, "_MOST_BOXES", 1)
    monkeypatch.setattr(solver, "_MOST_FAILURES", 3)
    formulas = Formulas()
    with pytest.raises(Undecided):
        solver_for(formulas).point(*area_is(formulas, 1009 * 3001))
