"""Generated loops and branches against Python's own."""

import itertools

import pytest

from tests.support.generated import generated


@pytest.mark.parametrize("step", [1, 3])
def test_a_loop_counts_as_range_does_even_if_it_is_empty(step):
    def emit(k, start, stop):
        total = [k.scalar(7)]
        for i in k.range(start, stop, step, total):
            total[0] += i * i
        return total[0]

    function = generated(emit, int, int)
    for start, stop in itertools.product(range(-2, 8), repeat=2):
        assert function(start, stop) == 7 + sum(i * i for i in range(start, stop, step))


@pytest.mark.parametrize("stop", [0, 1, 2, 9])
def test_so_does_one_whose_bounds_are_known(stop):
    def emit(k, weight):
        total = [k.scalar(0)]
        for i in k.range(0, stop, 2, total):
            total[0] += weight + i
        return total[0]

    assert generated(emit, int)(100) == sum(100 + i for i in range(0, stop, 2))


def test_values_are_carried_through_nested_loops_and_branches():
    def emit(k, rows, limit):
        state = [k.scalar(0), k.scalar(1)]
        for y in k.range(0, rows, carry=state):
            for x in k.range(0, y, carry=state):
                with k.when(x + y < limit, state):
                    state[:] = state[1], state[0] + y * limit + x
        return state[0] * 1000 + state[1]

    def meaning(rows, limit):
        a, b = 0, 1
        for y in range(rows):
            for x in range(y):
                if x + y < limit:
                    a, b = b, a + y * limit + x
        return a * 1000 + b

    function = generated(emit, int, int)
    for rows, limit in itertools.product(range(6), range(8)):
        assert function(rows, limit) == meaning(rows, limit)


def test_a_run_time_value_cannot_steer_python():
    with pytest.raises(TypeError, match="run-time value"):
        generated(lambda k, n: 1 if n > 0 else 2, int)
