import numpy as np
import pytest

from benchmarks.whole import judge_run


def is_right(found, expected):
    return judge_run([[frame] for frame in found], [[frame] for frame in expected], [0])["right"]


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_stream_is_judged_on_all_its_frames(dtype):
    expected = np.random.default_rng(0).integers(-100, 100, (50, 8)).astype(dtype)
    late_fault = expected.copy()
    late_fault[-1] = 0
    assert is_right(expected, expected) and not is_right(late_fault, expected)
    assert is_right(expected + 1, expected) == (dtype == np.int8)


def test_zeros_do_not_pass_for_a_score_that_is_seldom_more():
    expected = (np.arange(50) % 10 == 0).astype(np.uint8).reshape(50, 1)
    assert not is_right(expected * 0, expected)
