"""Checks of random numbers. A sound generator fails each about once in a billion times, or less."""

import math

import numpy as np

_SIGMAS = 6.2


def normal_cdf(x):
    return np.vectorize(math.erfc)(np.asarray(x, np.float64) / -math.sqrt(2)) / 2


def assert_uniform(fractions):
    """From 0 to 1: by the test of Kolmogorov and Smirnov, and by four moments."""
    x = np.sort(np.ravel(fractions)).astype(np.float64)
    assert x[0] >= 0 and x[-1] <= 1
    assert abs(x - (np.arange(len(x)) + 0.5) / len(x)).max() < 3.3 / math.sqrt(len(x))
    for power in range(1, 5):
        assert_mean(x**power, 1 / (power + 1), 1 / (2 * power + 1) - 1 / (power + 1) ** 2)


def assert_mean(samples, mean, variance):
    """The mean and the variance may be those of each sample."""
    error = np.mean(np.asarray(samples, np.float64) - mean)
    assert abs(error) <= _SIGMAS * math.sqrt(np.mean(variance) / np.size(samples))


def assert_chance(outcomes, chance):
    assert set(np.unique(outcomes)) <= {0, 1}
    assert_mean(outcomes, chance, chance * (1 - chance))


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]) < _SIGMAS / math.sqrt(np.size(a))
