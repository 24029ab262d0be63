"""Bands bound the arena and change no bit."""

from functools import partial

import numpy as np
import pytest

from lanewise.compiler.pipeline import plan_by_images, plan_graph
from lanewise.graph.compositions import average_pool
from lanewise.graph.node import Graph, Input, constant
from lanewise.graph.operators.arrays import ArrayLayout, FromLayout, ToLayout
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.graph.window import Window, WindowAxis
from lanewise.passes.bands import in_bands, lone_window
from lanewise.shapes.sizes import unfixed
from tests.support.guarded import assert_matches, assert_same_bits, on_host, run_guarded, seeded_inputs

normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
PADDED, STRIDED = WindowAxis(3, 1, 1, 1, 1), WindowAxis(3, 2, 1, unfixed(1), unfixed(0))
FILTERS = constant(normal((24, 24, 3, 3))), constant(normal(24))
WINDOWS = {
    "winograd": lambda x: Conv(Window(PADDED, PADDED))(x, *FILTERS),
    "transposed": lambda x: ConvTranspose(Window(STRIDED, PADDED))(x, *FILTERS),
    "average": lambda x: average_pool(x, Window(STRIDED, PADDED), count_padding=False),
}


def between_planes(name, batch, height):
    x, planes = Input("x", (unfixed(batch), 24, unfixed(height), unfixed(16)))(), ArrayLayout("NCHW")
    return Graph((x,), (ToLayout(planes)(WINDOWS[name](FromLayout(planes, 24)(x))),))


@pytest.mark.parametrize("name", WINDOWS)
def test_bands_change_no_bit(name):
    graph, target = between_planes(name, 3, 45), on_host("avx2")
    arrays, banded = seeded_inputs(graph), in_bands(graph, lone_window(graph), 8, tile=4)
    assert [len(run.inputs) for run in banded.outputs[0].inputs] == [4, 4]
    whole = run_guarded(graph, arrays, target)
    assert_matches(whole, graph.evaluate(*arrays))
    assert_same_bits(run_guarded(banded, arrays, target), whole)


@pytest.mark.parametrize(("batch", "height"), [(1, 4000), (500, 8)])
def test_a_tall_image_and_a_long_batch_need_a_small_arena(batch, height):
    graph, target = between_planes("transposed", batch, height), on_host("avx2")
    whole, banded = (plan(graph, target, 1).arena_bytes for plan in (plan_graph, plan_by_images))
    assert banded <= 4 * target.cache_bytes < whole / 4
