"""What makes kernels fast and leaves their answers alone, so that no other test would miss it."""

import itertools

import pytest

from lanewise.compiler.pipeline import plan_graph
from lanewise.graph.operators.arithmetic import MatMul
from lanewise.graph.operators.rowwise import Normalise
from lanewise.kernels.support.tiles import Tiling
from lanewise.shapes.sizes import specialise, unfixed
from lanewise.targets import CACHE_LINE, TARGETS
from tests.support.graphs import conv, depthwise, dynamic, graph_of, on_images, square, tensor, weights


def only_kernel(build, shape, target):
    (kernel,) = plan_graph(on_images(build, shape, channels_last=True), target, 1).kernels
    return kernel


@pytest.mark.parametrize("shape", [(1, 96, 56, 56), (1, 96, 14, 14), dynamic(1, 96, 40, 40)], ids=str)
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_tiles_hold_enough_sums_to_hide_the_latency_of_a_multiply_add(target, shape):
    assert only_kernel(lambda x: depthwise(x, square(3)), shape, target).tiling.large >= 7
    dense = only_kernel(lambda x: conv(x, 192), shape, target)
    assert 8 <= dense.tiling.large * dense.vectors < target.registers


@pytest.mark.parametrize(
    "target", [x for x in TARGETS.values() if x.architecture.prefetches], ids=lambda x: x.name
)
def test_a_small_map_prefetches_the_whole_of_the_next_panel(target):
    """Each weight is used only a few times there, so fetching it would otherwise take most of the time."""
    kernel = only_kernel(lambda x: conv(x, 512), (1, 512, 5, 10), target)
    prefetches = kernel.ir(target, "kernel").count("call void @llvm.prefetch")
    assert prefetches >= kernel.loop.prefetches > 0
    tiles, block_bytes = -(-50 // kernel.tiling.large), kernel.input.block * kernel.vectors * target.lanes * 4
    assert tiles * kernel.loop.prefetches * CACHE_LINE >= block_bytes


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize(
    "shape", [(40, 8), (320, 1), (8, 8, 5), (unfixed(64), unfixed(5)), (unfixed(320), 1)], ids=str
)
def test_all_leading_axes_of_a_product_are_the_rows_of_one_image(shape, target):
    graph = graph_of(lambda x: MatMul()(x, weights(64, 128)), tensor(*shape, 64))
    plan = plan_graph(graph, target, 1)
    assert [specialise(step.shape) for step in plan.steps] == [(1, 128, 320, 1)]
    assert plan.kernels[0].tiling.every_size


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_open_leading_axes_that_happen_to_be_one_need_no_other_kernel(rank):
    def build(x):
        return MatMul()(Normalise((rank,), 1e-5)(MatMul()(x, weights(32, 48))), weights(48, 32))

    shapes = itertools.product((1, 3), repeat=rank)
    graphs = [graph_of(build, tensor(*map(unfixed, shape), 32)) for shape in shapes]
    assert len({frozenset(plan_graph(graph, TARGETS["avx2"], 1).kernels) for graph in graphs}) == 1


@pytest.mark.parametrize("large", [1, 2, 5, 8])
def test_tiles_of_every_size_cover_a_row_once_and_none_is_needlessly_small(large):
    for width in range(4 * large + 2):
        runs = Tiling(large, large, every_size=True).runs(width)
        tiles = [range(x, x + run.size) for run in runs for x in range(run.start, run.stop, run.size)]
        assert [pixel for tile in tiles for pixel in tile] == list(range(width))
        assert len(tiles) == -(-width // large) and all(2 * len(tile) >= min(width, large) for tile in tiles)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_only_a_deep_layer_with_pixels_to_share_its_weights_goes_in_passes(target):
    def goes_in_passes(*shape):
        return only_kernel(lambda x: conv(x, 128), shape, target).loop.in_passes

    assert goes_in_passes(1, 12544, 150, 1)
    assert not goes_in_passes(1, 12544, 1, 1) and not goes_in_passes(1, 128, 150, 1)
