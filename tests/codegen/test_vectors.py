"""Loads, stores and casts of typed vectors, against NumPy."""

import itertools

import numpy as np
import pytest

from tests.support.generated import LANES, generated
from tests.support.guarded import guarded, guarded_copy

INTEGERS = [np.dtype(name) for name in ("uint8", "int8", "uint16", "int16", "int32", "int64")]
FLOAT, BOOL = np.dtype(np.float32), np.dtype(bool)


@pytest.mark.parametrize("dtype", [FLOAT, *INTEGERS], ids=str)
def test_a_load_sees_the_store_before_it(dtype):
    def emit(k, pointer):
        for _ in range(2):
            k.store(k.load(pointer, dtype) + 1, pointer)

    array = np.arange(LANES, dtype=dtype)
    generated(emit, dtype)(array)
    assert array.tolist() == list(range(2, LANES + 2))


def test_loads_are_merged_only_if_that_is_asked_for():
    def emit(k, pointer):
        assert k.load_constant(pointer).ref == k.load_constant(pointer).ref
        assert k.load(pointer).ref not in (k.load(pointer).ref, k.load_constant(pointer).ref)

    generated(emit, FLOAT)


@pytest.mark.parametrize("dtype", [FLOAT, INTEGERS[0], INTEGERS[-1]], ids=str)
@pytest.mark.parametrize("count", [1, 3, LANES - 1])
def test_a_partial_vector_touches_nothing_beyond_its_count(count, dtype):
    def emit(k, x, y):
        k.store(k.load_constant(x, count, dtype) * 3, y, count)

    x, y = guarded_copy(np.arange(count, dtype=dtype)), guarded((count,), dtype)
    generated(emit, dtype, dtype)(x, y)
    np.testing.assert_array_equal(y, 3 * x)


def cast(x, dtype):
    y = np.zeros(LANES, dtype)
    generated(lambda k, a, b: k.store(k.cast(k.load(a, x.dtype), dtype), b), x.dtype, dtype)(x, y)
    return y


def test_integers_are_cast_as_numpy_casts_them():
    values = np.array([0, 1, -1, 200, -129, 256, 70_000, -(2**40) - 2**20])
    for given, wanted in itertools.product([BOOL, *INTEGERS], [BOOL, FLOAT, *INTEGERS]):
        x = values.astype(given)
        np.testing.assert_array_equal(cast(x, wanted), x.astype(wanted), f"{given} to {wanted}")


@pytest.mark.parametrize("dtype", [BOOL, *INTEGERS], ids=str)
def test_floats_are_truncated(dtype):
    x = np.float32([0, -0.0, -0.9, 0.9, 1.5, 2.5, 127.9, -100.9 if dtype.kind == "i" else 255.9])
    np.testing.assert_array_equal(cast(x, dtype), x.astype(dtype))


@pytest.mark.parametrize("dtype", INTEGERS[-2:], ids=str)
def test_floats_that_do_not_fit_stop_at_the_ends(dtype):
    y, limits = cast(np.float32([-np.inf, -1e30, 1e30, np.inf] * 2), dtype), np.iinfo(dtype)
    assert y[0] == y[1] == limits.min
    assert y[2] == y[3] == int(np.nextafter(np.float32(limits.max), np.float32(0)))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_shifts_and_comparisons_follow_the_sign_of_the_type(dtype):
    x, y = np.array([0, 1, 9, 100, -1, -2, -100, -128]).astype(dtype), np.zeros(LANES, dtype)
    generated(
        lambda k, a, b: k.store((k.load(a, dtype) >> 1) + k.load(a, dtype).at_most(9), b), dtype, dtype
    )(x, y)
    np.testing.assert_array_equal(y, (x >> 1) + np.minimum(x, 9))
