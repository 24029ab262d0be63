"""Random operators, by their distributions. LiteRT gives the shapes and the types."""

import numpy as np
import pytest

import lanewise
from tests.support.distributions import assert_chance, assert_uncorrelated, assert_uniform, normal_cdf
from tests.support.tflite_models import LiteNet, litert_session


def two_calls(net):
    model = lanewise.load(net.model(), fallback="error")
    (expected,) = litert_session(net.model())(net.feeds).values()
    results = [model(*net.feeds.values()) for _ in range(2)]
    assert (results[0].shape, results[0].dtype) == (expected.shape, expected.dtype)
    return results


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(("kind", "cdf"), [("UNIFORM", np.asarray), ("STANDARD_NORMAL", normal_cdf)])
@pytest.mark.usefixtures("seeded_draws")
def test_distributions(kind, cdf, is_stored):
    net, shape = LiteNet(), np.int32([3, 10_001])
    net.add(f"RANDOM_{kind}", shape if is_stored else net.input(shape), options="Random")
    first, second = two_calls(net)
    assert_uniform(cdf(first))
    assert_uncorrelated(first, second)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.usefixtures("seeded_draws")
def test_multinomial(dtype):
    net, chances = LiteNet(), np.float32([[0.1, 0.6, 0.3], [0.01, 0.01, 0.98]])
    count = np.array(10_000, np.int32)
    net.add("MULTINOMIAL", net.input(np.log(chances) + 5), count, options="Random", dtype=dtype)
    first, _ = two_calls(net)
    for (row, column), chance in np.ndenumerate(chances):
        assert_chance(first[row] == column, float(chance))


@pytest.mark.parametrize("seeds", [(0, 0), (1, 0), (0, -2)])
def test_either_seed_makes_a_fresh_model_repeat(seeds):
    net = LiteNet()
    net.add("RANDOM_UNIFORM", np.int32([8]), options="Random", seed=seeds[0], seed2=seeds[1])
    assert np.array_equal(two_calls(net), two_calls(net)) == any(seeds)


def test_a_variable_with_a_random_first_value_is_refused():
    net = LiteNet()
    start = net.initialise()
    start.assign(start.handle("w"), start.add("RANDOM_UNIFORM", np.int32([4]), options="Random"))
    net.read(net.handle("w"))
    with pytest.raises(lanewise.UnsupportedError, match=r"CALL_ONCE .* uses RANDOM_UNIFORM"):
        lanewise.load(net.model())


def test_state_and_draws_go_on_together(tmp_path):
    net = LiteNet()
    net.initialise(total=np.zeros(4, np.float32))
    handle, draws = net.handle("total"), net.add("RANDOM_UNIFORM", np.int32([4]), options="Random")
    net.assign(handle, total := net.add("ADD", net.read(handle), draws, options="Add"))
    stream = lanewise.load(net.model(draws, total), fallback="error").stream()
    draws, totals = zip(*[stream() for _ in range(5)], strict=True)
    assert len(np.unique(draws, axis=0)) == 5
    np.testing.assert_array_equal(np.cumsum(draws, axis=0), totals)
