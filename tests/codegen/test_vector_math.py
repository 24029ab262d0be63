"""The polynomials, against float64 over the whole range of float32."""

import math

import numpy as np
import pytest

from lanewise.graph import activations
from lanewise.graph.expression import X, Y, call
from lanewise.graph.operators.arithmetic import Map
from lanewise.importers.compositions.trigonometry import atan2
from lanewise.importers.onnx.elementwise import ACTIVATIONS
from lanewise.settings import usable_targets
from lanewise.targets import TARGETS
from tests.support.graphs import graph_of, tensor
from tests.support.guarded import on_host, run_guarded

pytestmark = pytest.mark.portable

SIZES = np.concatenate([np.geomspace(1e-30, 3e38, 4000), np.linspace(0, 100, 4001), [np.inf, np.nan]])
VALUES = np.concatenate([SIZES, -SIZES]).astype(np.float32)
FUNCTIONS = {
    "exp": (call("exp", X), np.exp, 5e-7),
    "normal_exp": (call("normal_exp", X), np.exp, 5e-7),
    "log": (call("log", X), np.log, 5e-7),
    "tanh": (call("tanh", X), np.tanh, 1e-6),
    "erf": (call("erf", X), np.vectorize(math.erf), 1e-6),
    "sigmoid": (call("sigmoid", X), lambda x: 1 / (1 + np.exp(-x)), 1e-5),
    "silu": (activations.silu(X), lambda x: x * (1 / (1 + np.exp(-x))), 1e-5),
    "floor": (call("floor", X), np.floor, 0),
    "round": (call("round", X), np.rint, 0),
}
TARGET_OF_WIDTH = {4: "armv7", 8: "avx2", 16: "avx512"}  # the first has no instruction for rounding


def computed(expression, lanes, *arrays):
    graph = graph_of(Map(expression), *[tensor(len(array)) for array in arrays])
    return run_guarded(graph, arrays, on_host(TARGET_OF_WIDTH[lanes]))[0]


@pytest.mark.parametrize("lanes", [4, 8])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_relative_error(name, lanes):
    expression, exact, tolerance = FUNCTIONS[name]
    with np.errstate(all="ignore"):
        expected = exact(VALUES.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(computed(expression, lanes, VALUES), expected, rtol=tolerance, atol=1e-35)


TRIGONOMETRY = {
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
}


def assert_within_ulps(found, exact, ulps):
    """Infinities, NaN and the sign of each zero must be right too."""
    expected = exact.astype(np.float32)
    is_finite, is_number = np.isfinite(expected), ~np.isnan(expected)
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    np.testing.assert_array_equal(np.signbit(found[is_number]), np.signbit(expected[is_number]))
    assert np.max(abs(found - exact)[is_finite] / np.spacing(abs(expected[is_finite]))) <= ulps


@pytest.mark.parametrize("lanes", [pytest.param(4, marks=pytest.mark.slow), 8])
@pytest.mark.parametrize("kind", TRIGONOMETRY)
def test_trigonometry_is_within_a_few_ulps(kind, lanes):
    near_one = 1 + np.geomspace(1e-7, 0.9, 500) * [[-1], [1]]
    quarter_turns = np.pi / 2 * np.geomspace(1, 1e7, 2000).round()  # as the phases of a vocoder
    sizes = [SIZES, TINY, *near_one, quarter_turns, np.linspace(0, 3, 3001), np.linspace(88, 90, 200)]
    x = (np.concatenate(sizes) * [[1], [-1]]).ravel().astype(np.float32)
    with np.errstate(all="ignore"):
        found = computed(ACTIVATIONS[kind][0](), lanes, x)
        assert_within_ulps(found, TRIGONOMETRY[kind](x.astype(np.float64)), 4)


def test_the_angle_of_a_point_in_every_quadrant_and_on_every_axis():
    sizes = np.concatenate([np.geomspace(1e-44, 3e38, 40), np.linspace(0, 3, 31), [np.inf, np.nan]])
    y, x = (axis.ravel().astype(np.float32) for axis in np.meshgrid([*sizes, *-sizes], [*sizes, *-sizes]))
    assert_within_ulps(computed(atan2(X, Y), 8, y, x), np.arctan2(y, x, dtype=np.float64), 4)


TINY = np.geomspace(1e-45, 1e-36, 500).astype(np.float32)


@pytest.mark.parametrize(
    ("expression", "exact", "x"),
    [
        (call("log", X), np.log, TINY),
        (call("sqrt", X), np.sqrt, TINY),
        (call("tanh", X), np.tanh, TINY),
        (call("pow", X, 0.3), lambda x: x ** float(np.float32(0.3)), TINY),
        (call("pow", 0.5, X), lambda x: 0.5**x, np.linspace(120, 155, 500, dtype=np.float32)),
        (call("exp", X), np.exp, np.linspace(-200, -80, 2000, dtype=np.float32)),
    ],
    ids=["log", "sqrt", "tanh", "pow of", "pow to", "exp"],
)
def test_denormal_arguments_and_results(expression, exact, x):
    found = computed(expression, 8, x)
    np.testing.assert_allclose(found, exact(x.astype(np.float64)), rtol=5e-7, atol=2.0**-149)


def test_a_sigmoid_reaches_the_end_of_the_normal_range():
    x = np.linspace(-87.3, -80, 500, dtype=np.float32)
    np.testing.assert_allclose(computed(call("sigmoid", X), 8, x), np.exp(x.astype(np.float64)), rtol=1e-5)


@pytest.mark.parametrize("lanes", [4, 8])
def test_gelu(lanes):
    found = computed(call("gelu", X), lanes, VALUES)
    with np.errstate(all="ignore"):
        expected = VALUES * np.vectorize(math.erfc)(VALUES.astype(np.float64) / -math.sqrt(2)) / 2
    np.testing.assert_allclose(found, expected, rtol=2e-7, atol=6e-7)
    small = abs(VALUES) < 0.5
    np.testing.assert_allclose(found[small], expected[small], rtol=5e-6)


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_rounding_to_half_at_and_around_every_tie(lanes):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    sizes = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), VALUES])
    x = np.concatenate([sizes, -sizes])
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16).astype(np.float32)
    found = computed(call("round_to_half", X), lanes, x)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(x))


def test_powers_of_either_sign():
    grid = np.meshgrid([-3.5, -1, 0, 0.25, 1, 7, np.inf], [-2, -1, -0.5, 0, 1, 2, 2.5, 3])
    bases, exponents = (axis.ravel().astype(np.float32) for axis in grid)
    with np.errstate(all="ignore"):
        expected = bases**exponents
    np.testing.assert_allclose(computed(call("pow", X, Y), 8, bases, exponents), expected, rtol=2e-6)


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_powers_are_correctly_rounded(lanes):
    rng = np.random.default_rng(0)
    bases, exponents = np.float32([np.exp(rng.uniform(-9, 9, 4000)), rng.uniform(-9, 9, 4000)])
    expected = (bases.astype(np.float64) ** exponents).astype(np.float32)
    np.testing.assert_array_equal(computed(call("pow", X, Y), lanes, bases, exponents), expected)


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("name", ["mod", "floor_div"])
def test_floored_division_is_exact_for_any_quotient(name, lanes):
    sizes = np.concatenate([np.geomspace(1e-15, 3e38, 90), [0, 0.1, 1, 41, np.inf, np.nan]])
    a, b = (axis.ravel().astype(np.float32) for axis in np.meshgrid([*sizes, *-sizes], [*sizes, *-sizes]))
    with np.errstate(all="ignore"):
        expected = np.mod(a, b) if name == "mod" else np.floor(a.astype(np.float64) / b).astype(np.float32)
    np.testing.assert_array_equal(computed(call(name, X, Y), lanes, a, b), expected)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("name", "low"), [("erf", -1), ("tanh", -1), ("sigmoid", 0)])
def test_saturating_functions_reach_their_limits_and_never_pass_them(name, low, fused):
    target = on_host("avx2") if fused else TARGETS[usable_targets()[-1]]
    x = VALUES[~np.isnan(VALUES)]
    (y,) = run_guarded(graph_of(Map(call(name, X)), tensor(len(x))), [x], target)
    assert (y.min(), y.max()) == (low, 1)
    assert set(y[x > 20]) == {1} and set(y[x < -100]) == {low}
