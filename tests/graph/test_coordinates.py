"""Tables of resizing, both folded and from their kernel, against the conventions in NumPy's float32."""

import itertools
import math

import numpy as np
import pytest

from lanewise.graph import coordinates
from lanewise.graph.coordinates import Filter, ResizeAxis, coordinate_table, tflite_coordinates
from lanewise.graph.node import Graph
from lanewise.graph.operators.tables import ceil, floor
from lanewise.shapes.sizes import unfixed
from tests.support.guarded import assert_same_bits, on_host, run_guarded

F = np.float32


def _symmetric(x, extent, size, scale):
    offset = F(extent) / 2 * (1 - F(size) / (F(scale) * F(extent)))
    return F(offset + (x.astype(float) + 0.5) / F(scale) - 0.5)


def _tflite(corners, centres, linear, fixed_point):
    def places(x, extent, size, scale):
        if corners and size > 1:
            extent, size = extent - 1, size - 1
        if fixed_point:
            units = (1024 * extent + size // 2) // size
            return F((x.astype(int) * units + centres * (units // 2 - 512)) / 1024)
        spacing = F(extent) / F(size)
        return (x + 0.5) * spacing - 0.5 * linear if centres else x * spacing

    return tflite_coordinates(corners, centres, linear, fixed_point), places


ONNX = {
    "HALF_PIXEL": lambda x, extent, size, scale: (x + 0.5) / scale - 0.5,
    "HALF_PIXEL_SYMMETRIC": _symmetric,
    "PYTORCH_HALF_PIXEL": lambda x, extent, size, scale: (x + 0.5) / scale - 0.5 if size > 1 else x,
    "ALIGN_CORNERS": lambda x, extent, size, scale: x * (extent - 1) / max(size - 1, 1),
    "ASYMMETRIC": lambda x, extent, size, scale: x / scale,
    "TF_HALF_PIXEL_FOR_NN": lambda x, extent, size, scale: (x + 0.5) / scale,
    "OLD_NEAREST": lambda x, extent, size, scale: np.ceil(x / scale) if scale < 1 else x / scale,
}
ROUNDINGS = {
    coordinates.round_prefer_floor: lambda x: np.ceil(x.astype(float) - 0.5 - 1e-6),
    coordinates.round_prefer_ceil: lambda x: np.floor(x.astype(float) + 0.5 + 1e-6),
    coordinates.round_half_up: lambda x: np.floor(x + 0.5),
    coordinates.in_fixed_point: lambda x: np.floor(x * 1024) / 1024,
    floor: np.floor,
    ceil: np.ceil,
    (lambda x: x): lambda x: x,
}


def _onnx(name):
    return getattr(
        coordinates, name
    ), lambda x, *axis: ONNX[name](x, *axis) if ResizeAxis(*axis).changes else x


CONVENTIONS = {name: _onnx(name) for name in ONNX} | {
    f"tflite {flags}": _tflite(*flags)
    for flags in itertools.product((0, 1), repeat=4)
    if flags[2] or not flags[3]
}


def _axes(count):
    """Small ratios make exact ties, and long axes make near ones."""
    rng = np.random.default_rng(0)
    pairs = [(1, 1), (1, 5), (6, 1), (4, 2), (6, 4), (14, 10), (4999, 4999), (3001, 9000)]
    pairs += np.int64(1500 ** rng.random((count, 2))).tolist()
    scales = [float(F(scale)) for scale in (0.6, 1.01, 1.5, 1 / 3, 2, *rng.uniform(0.2, 4, count // 2))]
    scaled = zip(rng.integers(5, 400, len(scales)).tolist(), scales, strict=True)
    return [ResizeAxis.to(*pair) for pair in pairs] + [
        ResizeAxis(extent, int(F(scale) * F(extent)), scale) for extent, scale in scaled
    ]


def _open(axis):
    return ResizeAxis(*map(unfixed, axis))


def _entries(places, extent):
    places = np.clip(places, 0, extent - 1)
    return np.stack([np.int32(places), np.int32(np.ceil(places)), F(places % 1).view(np.int32)], axis=1)


@pytest.mark.parametrize("name", CONVENTIONS)
def test_folded_coordinates_are_exact(name):
    formula, oracle = CONVENTIONS[name]
    for axis, (rounding, rounded) in itertools.product(_axes(16), ROUNDINGS.items()):
        expected = _entries(rounded(oracle(np.arange(axis.size, dtype=F), *axis)), axis.extent)
        assert np.array_equal(coordinate_table(axis, rounding(formula)).value(), expected), axis


@pytest.mark.parametrize("every", [11, pytest.param(1, marks=pytest.mark.slow)])
def test_computed_coordinates_are_exact(every):
    for (formula, oracle), rounding in list(itertools.product(CONVENTIONS.values(), ROUNDINGS))[::every]:
        axes = _axes(8)
        graph = Graph((), tuple([coordinate_table(_open(axis), rounding(formula)) for axis in axes]))
        places = [ROUNDINGS[rounding](oracle(np.arange(axis.size, dtype=F), *axis)) for axis in axes]
        expected = map(_entries, places, [axis.extent for axis in axes])
        assert_same_bits(run_guarded(graph, [], on_host("avx2"), threads=2), expected)


def _taps(filter, axis):
    squeeze = min(axis.scale, 1) if filter.antialias else 1
    radius, a = (2 if filter.cubic else 1) / squeeze, filter.cubic or 0
    places = ONNX["HALF_PIXEL"](np.arange(axis.size, dtype=F), *axis).astype(float)[:, None]
    pixels = np.floor(places - radius) + 1 + np.arange(math.ceil(2 * radius))
    d = abs(pixels - places) * squeeze
    cubic = np.select(
        [d < 1, d < 2], [np.polyval([a + 2, -a - 3, 0, 1], d), a * np.polyval([1, -5, 8, -4], d)]
    )
    inside = np.clip(pixels, 0, axis.extent - 1)
    weights = (cubic if a else np.maximum(1 - d, 0)) * ((inside == pixels) | (not filter.excludes_outside))
    return inside, weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "filter", [Filter(-0.75, False, False), Filter(-0.6, True, True), Filter(None, True, False)]
)
def test_filters_are_the_same_computed_as_folded(filter):
    axes = _axes(8)
    folded = [table.value() for axis in axes for table in filter.tables(axis, coordinates.HALF_PIXEL)]
    for found, expected in zip(
        folded, [table for axis in axes for table in _taps(filter, axis)], strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7)
    tables = [table for axis in axes for table in filter.tables(_open(axis), coordinates.HALF_PIXEL)]
    assert_same_bits(run_guarded(Graph((), tuple(tables)), [], on_host("avx2"), threads=2), folded)
