"""Arithmetic on Sizes, through the recorder, its algebra and the tape, against the same on plain numbers."""

import itertools
import math
import operator
import random

import pytest

from lanewise.shapes.recorder import Recorder
from lanewise.shapes.sizes import ceil_div, dimension, larger, slot_of, smaller

OPERATIONS = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    ceil_div,
    smaller,
    larger,
    min,
    lambda a, b: abs(a - b),
    lambda a, b: a * b // b,  # which the algebra cancels
    lambda a, b: math.floor(a / b),
    lambda a, b: a + 1 if a == b else b,
]
EVERY_CALL = list(itertools.product(range(5), repeat=3))


def random_program(seed):
    """Gives a function of three dimensions. Each step combines two earlier values."""
    rng = random.Random(seed)
    constants = [rng.randint(-3, 8) for _ in range(2)]
    steps = [(rng.choice(OPERATIONS), rng.randrange(n), rng.randrange(n)) for n in range(5, 11)]

    def run(dimensions):
        values = [*dimensions, *constants]
        for operation, left, right in steps:
            values.append(operation(values[left], values[right]))
        return values

    return run


def or_none(program, dimensions):
    try:
        return program(dimensions)
    except ZeroDivisionError:
        return None


def recorded(program, planned):
    """Gives a function like the program, which returns None where a guard fails."""
    recorder = Recorder()
    slots = [slot_of(size, recorder) for size in program([dimension(recorder, n) for n in planned])]
    tape = recorder.tape()
    return lambda dimensions: (results := tape.run(dimensions)) and [results[slot.index] for slot in slots]


def test_a_tape_gives_the_plain_results_or_turns_the_call_away():
    served = refused_divisions = 0
    for seed in range(300):
        program = random_program(seed)
        expected = {call: or_none(program, call) for call in EVERY_CALL}
        if not (possible := [call for call in EVERY_CALL if expected[call]]):
            continue
        planned = random.Random(seed).choice(possible)
        replay = recorded(program, planned)
        assert replay(planned) == expected[planned], f"seed {seed}"
        for call in EVERY_CALL:
            found = replay(call)
            assert found in (None, expected[call]), f"seed {seed}, planned for {planned}, called with {call}"
            served += found is not None
            refused_divisions += expected[call] is None
    assert served > 10_000 and refused_divisions > 1000


@pytest.mark.parametrize("divide", [operator.floordiv, operator.truediv, lambda a, b: a * b // b])
def test_a_zero_divisor_is_turned_away(divide):
    replay = recorded(lambda sizes: [divide(sizes[0], sizes[1] - 1)], (6, 3))
    assert replay((8, 5)) == [divide(8, 4)] and replay((8, 1)) is None
