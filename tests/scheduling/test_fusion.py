"""Which stages share a step, and which must not."""

import pytest

from lanewise.compiler.pipeline import plan_graph
from lanewise.graph.expression import X, Y
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Concat, Slice
from tests.scheduling.chains import TINY_CACHE, LongestChains, banded_chains
from tests.support.graphs import conv, conv_transpose, depthwise, on_images, square
from tests.support.guarded import ONE_OF_EACH_WIDTH, check, on_host


@pytest.mark.parametrize("name", ONE_OF_EACH_WIDTH)
@pytest.mark.parametrize("threads", [1, 2])
def test_an_expansion_and_its_depthwise_are_one_step_with_nothing_in_the_arena(threads, name):
    graph = on_images(lambda x: depthwise(conv(x, 96), square(3, 2)), (1, 8, 112, 112), channels_last=True)
    plan = plan_graph(graph, on_host(name), threads)
    assert (len(plan.steps), plan.arena_bytes) == (1, 0)
    assert plan.scratch_bytes < plan.target.cache_bytes


def filtered(x):
    return depthwise(x, square(3))


def two_readers(x):
    inner = filtered(x)
    return Map(X + Y)(filtered(inner), inner)


CHAINS = {  # with the number of stages in each step
    "a straight line": (lambda x: filtered(filtered(filtered(x))), [3]),
    "a longer one": (lambda x: filtered(filtered(filtered(filtered(x)))), [1, 3]),
    "a second reader": (two_readers, [1, 1]),
    "a reader of a part": (lambda x: filtered(Slice(2, 1, 5)(filtered(x))), [1, 1]),
    "a writer of a part": (lambda x: filtered(Concat(1)(filtered(x), conv(x, 8))), [1, 1, 1]),
    "phases": (lambda x: filtered(conv_transpose(filtered(x), 8, square(2, 2, pad=0))), [1, 4, 1]),
}


@pytest.mark.parametrize("case", CHAINS)
def test_only_a_tensor_that_goes_whole_from_one_stage_to_the_next_is_fused_away(case):
    build, stages = CHAINS[case]
    graph, target = on_images(build, (1, 16, 12, 9), channels_last=True), on_host("avx2")
    assert [len(step.kernels) for step in plan_graph(graph, target, 1, LongestChains()).steps] == stages
    check(graph, target, chooser=LongestChains())


@pytest.mark.parametrize("name", ONE_OF_EACH_WIDTH)
def test_rows_that_the_next_band_needs_are_moved_up_within_scratch(name):
    target = on_host(name, cache_bytes=TINY_CACHE)
    for graph in banded_chains(target.lanes):
        assert plan_graph(graph, target, 1, LongestChains()).scratch_bytes
        check(graph, target, chooser=LongestChains())
