import itertools
import random
from types import SimpleNamespace

import pytest

from lanewise.compiler.pipeline import plan_graph
from lanewise.executable.table import ALIGNMENT
from lanewise.lowering.views import Buffer
from lanewise.scheduling.arena import allocate
from tests.support.graphs import conv, graph_of, square, tensor
from tests.support.guarded import on_host


def allocated(lives):
    """`lives` has the first and the last step that touch each buffer."""
    times = range(1 + max(last for _, last in lives.values()))
    return allocate([SimpleNamespace(buffers=[b for b in lives if time in lives[b]]) for time in times])


@pytest.mark.parametrize("steps", [5, 30, 600])
@pytest.mark.parametrize("seed", range(3))
def test_buffers_that_live_at_the_same_time_never_overlap(seed, steps):
    rng = random.Random(seed)
    sizes = rng.choices((1, 64, 65, 128, 1000, 4096), k=60)
    lives = {Buffer("arena", size): sorted(rng.choices(range(steps), k=2)) for size in sizes}
    offsets, size = allocated(lives)
    assert all(offsets[buffer] % ALIGNMENT == 0 and offsets[buffer] + buffer.size <= size for buffer in lives)
    for low, high in itertools.combinations(sorted(lives, key=offsets.get), 2):
        if lives[low][0] <= lives[high][1] and lives[high][0] <= lives[low][1]:
            assert offsets[low] + low.size <= offsets[high]


def test_small_buffers_fill_the_gap_that_a_large_one_leaves():
    lives = {Buffer("arena", 2048): (0, 1), Buffer("arena", 1536): (1, 3)}
    lives |= {Buffer("arena", 1024): (2, 3) for _ in range(2)}
    assert allocated(lives)[1] == 2048 + 1536


def test_other_kinds_of_buffer_take_no_room():
    assert allocated({Buffer(kind, 64): (0, 1) for kind in ("input", "output", "constant")}) == ({}, 0)


def test_a_long_network_needs_room_for_only_two_tensors():
    def build(x):
        for _ in range(40):
            x = conv(x, 16, square(5))
        return x

    plan = plan_graph(graph_of(build, tensor(1, 16, 64, 64)), on_host("avx2"), 1)
    assert plan.arena_bytes < 3 * 16 * 64 * 64 * 4
