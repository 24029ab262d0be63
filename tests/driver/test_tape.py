"""Arithmetic on Sizes, through the recorder, its algebra and the native tape, against plain numbers."""

import ctypes
import itertools
import math
import operator
import random

import numpy as np
import pytest

from lanewise.compiler.code import machine_code, symbol_for
from lanewise.driver.tape import Evaluate
from lanewise.runtime.linked_code import load_code
from lanewise.runtime.loader import native_function
from lanewise.runtime.memory import address_of, as_argument
from lanewise.settings import host_target
from lanewise.shapes.recorder import Recorder
from lanewise.shapes.sizes import ceil_div, dimension, float_bits, larger, smaller, tape_of, to_float32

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
    lambda a, b: math.ceil(to_float32(a * 0.7) - b / 3),
    lambda a, b: math.floor(smaller(a, b + 0.5) + larger(a * 1.5, b)),
    lambda a, b: a if a / 2 < b * 0.5 else -b if a * 0.5 == b else b,
    lambda a, b: float_bits(a / 7 + 0.1) % 1000 + math.floor(a * 0.5 // 0.3),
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
    results = program([dimension(recorder, n) for n in planned])
    (tape, value_of), symbol = tape_of(recorder, results), symbol_for(Evaluate(), host_target())
    evaluate = native_function(
        load_code(machine_code({symbol: Evaluate()}, host_target()))[symbol], ctypes.c_int
    )
    words = np.array([tape.dimensions, *itertools.chain(*tape.entries)], np.int64)

    def replay(dimensions):
        values = np.array([*dimensions, *[0] * len(tape.entries)], np.int64)
        addresses = address_of(words), address_of(words) + words.nbytes, address_of(values)
        if evaluate(*map(as_argument, addresses)):
            return None
        return [int(values[value_of(size).index]) for size in results]

    return replay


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


@pytest.mark.parametrize(
    "divide", [operator.floordiv, lambda a, b: float_bits(a / b), lambda a, b: a * b // b]
)
def test_a_zero_divisor_is_turned_away(divide):
    replay = recorded(lambda sizes: [divide(sizes[0], sizes[1] - 1)], (6, 3))
    assert replay((8, 5)) == [divide(8, 4)] and replay((8, 1)) is None


@pytest.mark.parametrize(
    "function",
    [
        lambda n: n * n,
        lambda n: n + (2**63 - 10),
        lambda n: (10 - 2**63) - n,
        lambda n: math.floor(n * 1e10),
        lambda n: float_bits(n * 1e300),
        lambda n: float_bits(to_float32(n * 1e30)),
    ],
)
def test_a_number_that_does_not_fit_turns_the_call_away(function):
    replay = recorded(lambda sizes: [function(sizes[0])], (3,))
    assert replay((4,)) == [function(4)] and replay((1 << 40,)) is None


@pytest.mark.parametrize("function", [lambda n: int((n + (2**63 - 1)) > 0), lambda n: smaller(n, 2**64)])
def test_the_call_that_was_planned_is_taken_even_if_it_passes_int64_on_the_way(function):
    replay = recorded(lambda sizes: [function(sizes[0])], (3,))
    assert replay((3,)) == [function(3)] and replay((4,)) is None
