import math

import numpy as np
import pytest

from lanewise.tools.comparing.match import TOLERANCE, difference, worst_difference

inf, nan = math.inf, math.nan


def test_a_difference_is_a_share_of_the_largest_expected_value():
    expected = np.array([1000.0, 0.0])
    assert (
        difference(np.array([1000.0, 0.9]), expected)
        < TOLERANCE
        < difference(np.array([1000.0, 1.1]), expected)
    )


def test_zeros_match_within_a_millionth():
    assert difference(np.array([9e-7]), np.zeros(1)) < TOLERANCE < difference(np.array([2e-6]), np.zeros(1))


def test_bytes_do_not_wrap_around():
    assert difference(np.array([199], np.uint8), np.array([200], np.uint8)) == pytest.approx(1 / 200, 1e-4)


@pytest.mark.parametrize(
    ("found", "expected"),
    [([nan, 1], [0, 1]), ([0, 1], [nan, 1]), ([inf, 1], [0, 1]), ([-inf, 1], [inf, 1]), ([1], [1, 1])],
)
def test_misplaced_special_values_and_wrong_sizes_never_match(found, expected):
    assert difference(np.array(found, float), np.array(expected, float)) == inf


def test_special_values_in_the_same_places_match():
    values = np.array([nan, inf, -inf, 1])
    assert difference(values, values) == 0


def test_each_output_has_its_own_scale():
    assert worst_difference([np.array([1e6]), np.array([2.0])], [np.array([1e6]), np.array([1.0])]) > 0.9
    assert worst_difference([], [np.ones(1)]) == inf
