"""Whatever is found behind rearranged weights must stand for those very weights."""

import random

import numpy as np

from lanewise.graph.operators.movement import Reshape, Slice, Transpose
from lanewise.passes.support.weight_only import block_quantised
from tests.kernels.weight_only_cases import stored


def rearranged(rng, x):
    axis = rng.randrange(x.rank)
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    part, start = rng.choice([n for n in range(1, extent + 1) if extent % n == 0]), rng.randrange(extent)
    moves = [
        Transpose(tuple(rng.sample(range(x.rank), x.rank))),
        Reshape((*before, part, extent // part, *after)),
        Reshape((*before, extent * (*after, 1)[0], *after[1:])),
        Slice(axis, start, rng.randint(1, extent - start)),
        Slice(axis, 0, start + 1),
        Slice(axis, start, start + 1, -1),
    ]
    return rng.choice(moves)(x)


def test_the_blocks_follow_any_rearrangement():
    rng, followed = random.Random(0), 0
    for _ in range(600):
        shape = [rng.choice((1, 2, 6, 8, 12)) for _ in range(rng.randint(1, 3))]
        weights = stored(shape, [rng.choice((1, 1, 2, 4, 5, 12)) for _ in shape])
        for _ in range(rng.randint(0, 4)):
            weights = rearranged(rng, weights)
        if found := block_quantised(weights):
            followed += 1
            places = tuple(i // size for i, size in zip(np.indices(weights.shape), found.block, strict=True))
            assert found.scale.shape == tuple(place.max() + 1 for place in places)
            real = (found.values.value() - found.zero.value()[places]) * found.scale.value()[places]
            np.testing.assert_array_equal(real, weights.value())
    assert 400 < followed < 600
