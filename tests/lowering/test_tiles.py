"""What makes kernels fast and leaves their answers alone, so that no other test would miss it."""

import pytest

from lanewise.compiler.pipeline import plan_graph
from lanewise.targets import CACHE_LINE, TARGETS
from tests.support.graphs import conv, depthwise, dynamic, on_images, square


def only_kernel(build, shape, target):
    (kernel,) = plan_graph(on_images(build, shape, channels_last=True), target, 1).kernels
    return kernel


@pytest.mark.parametrize("shape", [(1, 96, 56, 56), (1, 96, 14, 14), dynamic(1, 96, 40, 40)], ids=str)
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_tiles_hold_enough_sums_to_hide_the_latency_of_a_multiply_add(target, shape):
    assert only_kernel(lambda x: depthwise(x, square(3)), shape, target).tiling.large >= 7
    dense = only_kernel(lambda x: conv(x, 192), shape, target)
    assert 8 <= dense.tiling.large * dense.vectors < target.registers


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_a_small_map_prefetches_the_whole_of_the_next_panel(target):
    """Each weight is used only a few times there, so fetching it would otherwise take most of the time."""
    kernel = only_kernel(lambda x: conv(x, 512), (1, 512, 7, 7), target)
    prefetches = kernel.ir(target, "kernel").count("call void @llvm.prefetch")
    assert prefetches >= kernel.loop.prefetches > 0
    tiles, block_bytes = -(-49 // kernel.tiling.large), kernel.input.block * kernel.vectors * target.lanes * 4
    assert tiles * kernel.loop.prefetches * CACHE_LINE >= block_bytes
