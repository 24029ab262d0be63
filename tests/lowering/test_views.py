"""A view must address the elements that NumPy's same operation gives, or be None."""

import math
import random

import numpy as np
import pytest

from lanewise.lowering.views import blocked_view, plain_view
from lanewise.targets import CACHE_LINE


def addresses(view):
    """Of each element, by the formula that `View` states."""
    total = np.full(view.shape, view.offset)
    for axis, index in enumerate(np.indices(view.shape)):
        block = view.block if axis == view.blocked else 1
        total += index // block * view.strides[axis] + index % block
    return total


def any_view(rng):
    shape = tuple(rng.choices((1, 2, 3, 4, 8, 12), k=rng.randint(1, 4)))
    if rng.random() < 0.5:
        return plain_view(shape, order=rng.sample(range(len(shape)), len(shape)))
    return blocked_view(shape, rng.randrange(len(shape)), 4)


def transposed(rng, view, array):
    order = rng.sample(range(array.ndim), array.ndim)
    return view.transposed(order), array.transpose(order)


def sliced(rng, view, array):
    axis, step = rng.randrange(array.ndim), rng.choice((1, 1, 2, -1))
    start = rng.randrange(array.shape[axis])
    indices = range(start, array.shape[axis] if step > 0 else -1, step)[: rng.randint(1, 12)]
    return view.sliced(axis, start, len(indices), step), array.take(indices, axis)


def reshaped(rng, view, array):
    shape = []
    for _ in range(rng.randint(0, 3)):
        left = array.size // math.prod(shape)
        shape.append(rng.choice([n for n in range(1, left + 1) if left % n == 0]))
    array = array.reshape(*shape, -1)
    return view.reshaped(array.shape), array


def broadcast(rng, view, array):
    shape = (*[2] * rng.randint(0, 1), *[rng.choice((1, 3)) if n == 1 else n for n in array.shape])
    return view.broadcast(shape), np.broadcast_to(array, shape)


def unblocked(rng, view, array):
    return view.unblocked(), array


@pytest.mark.parametrize("last", [transposed, sliced, reshaped, broadcast, unblocked])
def test_moves_agree_with_numpy(last):
    rng, agreed = random.Random(0), 0
    for _ in range(400):
        view = any_view(rng)
        array = addresses(view)
        for move in (*rng.choices((transposed, sliced, reshaped), k=rng.randint(0, 2)), last):
            view, array = move(rng, view, array)
            if view is None:
                break
            assert addresses(view).tolist() == array.tolist()
        else:
            agreed += 1
    assert agreed > 150


def test_a_new_view_gives_each_element_its_own_place_within_the_buffer():
    rng = random.Random(0)
    for _ in range(200):
        view = any_view(rng)
        places = addresses(view)
        assert len(np.unique(places)) == places.size
        assert 0 <= places.min() <= places.max() < view.buffer.size // view.dtype.itemsize


def test_a_section_does_not_own_the_lanes_of_its_neighbour():
    view = blocked_view((1, 11, 2, 2), 1, 4)
    assert [view.section(1, *part).padded for part in ((0, 4), (4, 3), (8, 3))] == [True, False, True]
    assert view.section(1, 7, 4) is None


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint8])
def test_blocks_lie_an_odd_number_of_cache_lines_apart(dtype):
    view = blocked_view((1, 32, 64, 64), 1, 8, np.dtype(dtype))
    assert view.strides[1] * view.dtype.itemsize % (2 * CACHE_LINE) == CACHE_LINE
