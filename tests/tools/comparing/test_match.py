import math

import numpy as np
import pytest

from lanewise.tools.comparing.match import (
    FAST_TOLERANCE,
    TOLERANCE,
    check_output,
    difference,
    rms_error,
    worst_difference,
)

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


def detections(scores, axis, classes=0):
    """Boxes of up to 640 pixels beside `scores`, and perhaps a class's number, along `axis`."""
    random, rows = np.random.default_rng(0), len(scores)
    columns = [random.uniform(0, 640, (rows, 4)), scores, random.integers(0, 80, (rows, classes))]
    return np.moveaxis(np.hstack(columns)[None], 2, axis).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "axis", "classes"), [((840, 80), 1, 0), ((300, 81), 2, 0), ((300, 1), 2, 1), ((3, 1), 2, 1)]
)
@pytest.mark.parametrize("best", [0.9, 0.01, 0])
def test_boxes_do_not_set_the_scale_of_scores(shape, axis, classes, best):
    random = np.random.default_rng(1)
    right = detections(best * random.random(shape), axis, classes)
    wrong = detections(np.full(shape, 0.5), axis, classes)
    assert difference(wrong, right) > TOLERANCE and rms_error(wrong, right) > FAST_TOLERANCE
    rounded = right * random.normal(1, 1e-4, right.shape)
    assert difference(rounded, right) < TOLERANCE and rms_error(rounded, right) < FAST_TOLERANCE


@pytest.mark.parametrize("zero_point", [0, -128])
def test_the_spread_of_boxes_does_not_cover_scores(zero_point):
    random = np.random.default_rng(0)

    def noisy_bytes(score):
        boxes = detections(np.zeros((50, 0)), 1) // 6 + random.integers(0, 20, (13, 1, 4, 50))
        scores = score + random.integers(0, 2, (13, 1, 8, 50))
        return list((np.concatenate([boxes, scores], 2) + zero_point).astype(np.int8))

    assert check_output(noisy_bytes(0), noisy_bytes(0), TOLERANCE, zero_point)["match"]
    assert not check_output(noisy_bytes(3), noisy_bytes(0), TOLERANCE, zero_point)["match"]


@pytest.mark.parametrize("shape", [(1, 1000), (2, 1000), (1, 512, 7, 7)])
def test_values_that_are_small_by_chance_are_not_a_part(shape):
    random = np.random.default_rng(0)
    for _ in range(20):
        sums = random.normal(0, 1, shape) + random.normal(-1, 2, shape[:2] + (1,) * (len(shape) - 2))
        found = np.maximum(sums + random.normal(0, 1e-4, shape), 0)
        assert difference(found, np.maximum(sums, 0)) < TOLERANCE


def test_the_background_of_a_mask_need_not_have_all_its_digits():
    mask = np.repeat([1, 0.003], 32)[:, None] * np.ones(64)
    assert rms_error(np.where(mask < 1, mask * 1.02, mask), mask) < FAST_TOLERANCE


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_an_index_is_not_nearly_right(dtype):
    tokens = np.array([[50256, 464, 3290]], dtype)
    assert check_output([tokens], [tokens], TOLERANCE)["match"]
    assert not check_output([tokens + 1], [tokens], TOLERANCE)["match"]
