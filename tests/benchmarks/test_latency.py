import numpy as np
import pytest

from benchmarks.latency import judge


def test_the_error_is_that_of_the_worst_output_about_its_zero_point():
    expected = [np.ones((1, 4), np.float32), np.full((1, 4), 110, np.uint8)]
    found = [np.ones(4, np.float32), np.full(4, 108, np.uint8)]
    assert judge([found], [expected], [0, 100]) == {"right": False, "error": pytest.approx(0.2)}
    assert judge([found[:1]], [expected[:1]], [0]) == {"right": True, "error": 0}


@pytest.mark.parametrize("found", [[np.full(4, np.nan)], [np.ones(3)], []])
def test_an_answer_that_cannot_be_compared_is_far_off(found):
    judged = judge([found], [[np.ones(4)]], [0])
    assert not judged["right"] and judged["error"] > 1
