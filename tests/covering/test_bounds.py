"""`Bounds` is never below what a call needs, whatever the data decides."""

from random import Random

import pytest

from lanewise.covering.bounds import Bounds
from lanewise.covering.calls import Need
from lanewise.covering.space import Space
from lanewise.shapes.recorder import Recorder
from lanewise.shapes.sizes import dimension, peek
from tests.covering.random_formulas import Grid

NO_LIMIT = 1 << 62


def with_counts(seed):
    """A grid of two inputs and up to two counts, and its points at which no count is over its ceiling."""
    space, random, domain, ceilings = Space(), Random(seed), {}, {}
    for name in ("height", "width"):
        space.extent_in(name, range(random.randint(2, 6)), domain)
    for name in ("boxes", "kept")[: random.randint(0, 2)]:
        grid = Grid(space, dict(domain), random)
        ceiling = grid.apply("min", grid.whole(2), grid.constant(8)).form
        space.up_to(name, ceiling, domain)
        ceilings[space.variable(name)] = ceiling
    grid = Grid(space, domain, random)
    return grid, grid.everywhere([grid.columns[x] <= grid.evaluated(form)[0] for x, form in ceilings.items()])


def recorded(inputs):
    """As an export gives them, to write down the arithmetic."""
    recorder = Recorder(lambda: "")
    return {variable: dimension(recorder, value) for variable, value in inputs.items()}


@pytest.mark.parametrize("given", [dict, recorded])
@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 1150), marks=pytest.mark.slow)])
def test_no_need_is_above_the_bound(given, seeds):
    for seed in seeds:
        grid, is_possible = with_counts(seed)
        space, first, second = grid.formulas, grid.whole(), grid.whole()
        cases = [(first, grid.part()), (first, grid.part()), (second, grid.domain)][
            : grid.random.randint(1, 3)
        ]
        needs = [Need(formula.form, domain) for formula, domain in cases]
        for_all = Bounds(space, None).most(needs, NO_LIMIT)
        for _ in range(4):
            inputs = {x: grid.random.randint(*cases[0][1][x]) for x in space.ranges}
            bound = peek(Bounds(space, given(inputs)).most(needs, NO_LIMIT))
            is_this_call = is_possible & grid.inside({x: (n, n) for x, n in inputs.items()})
            for formula, domain in cases:
                assert (
                    formula.values[is_this_call & grid.inside(domain)].max(initial=0) <= bound <= for_all
                ), seed


def test_a_bound_follows_the_inputs_and_stops_at_the_limit():
    space, domain = Space(), {}
    pixels = space.product(
        [space.extent_in(name, range(32, 641, 32), domain) for name in ("height", "width")]
    )
    needs = [Need(space.product([space.up_to("found", pixels, domain)], 8), domain)]
    assert (
        Bounds(space, {0: 1, 1: 2}).most(needs, NO_LIMIT) == 64 * 96 * 8
    )  # an input's variable counts steps
    assert Bounds(space, None).most(needs, NO_LIMIT) == 640 * 640 * 8
    assert [Bounds(space, inputs).most(needs, 1000) for inputs in ({0: 1, 1: 2}, None)] == [1000] * 2


def test_a_fraction_whose_divisor_may_have_either_sign():
    space, domain = Space(), {}
    space.up_to("count", space.extent_in("n", range(1, 6), domain), domain)
    grid = Grid(space, domain, None)
    divisor = grid.apply("-", grid.apply("*", grid.variable(1), grid.constant(2)), grid.constant(3))
    rounded = grid.apply("floor", grid.apply("float32", grid.apply("/", grid.constant(4), divisor)))
    form, values = grid.apply("min", rounded, grid.constant(9))
    assert values.max() <= Bounds(space, {0: 3}).most([Need(form, domain)], NO_LIMIT)
