"""Takes the elements of a row in order of merit, without sorting those that are never asked for.

A tournament is a tree of integer keys, in which each key is the largest of one vector of keys below it. The
root vector starts at 0, and the vector below key i at (i + 1) * lanes. The leaves are the row, in order, so
taking the first lane that holds the winner at each level gives ties to the earlier element.
"""

from collections.abc import Callable

import numpy as np

from lanewise.codegen.values import Flag, Index, Pointer, Scalar, Vector
from lanewise.graph.node import FLOAT, INT32, DType
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.rows import combined_lanes
from lanewise.shapes.sizes import Dim

_MAGNITUDE, _ABOVE_INFINITY = 0x7FFFFFFF, 0x7F800001  # bits of a float32


def key_type(dtype: DType) -> DType:
    return np.dtype(np.int64) if dtype.itemsize == 8 else INT32


def tournament_bytes(length: Dim, dtype: DType, lanes: int) -> Dim:
    """The levels above the leaves take less than 4/3 of their room."""
    return (length * 7 // 3 + 2 * lanes) * key_type(dtype).itemsize


def ordered_keys(values: Vector) -> Vector:
    """Signed integers in the order of the values. The two zeros are equal, and NaN is above all numbers."""
    keys = key_type(values.dtype)
    if values.dtype == FLOAT:
        bits = values.bitcast(keys)
        magnitude = (bits & _MAGNITUDE).at_most(_ABOVE_INFINITY)
        negative = (bits < 0) & (magnitude < _ABOVE_INFINITY)
        return magnitude.replaced(negative, magnitude.like(0) - magnitude)
    if values.dtype.kind == "u" and values.dtype.itemsize == keys.itemsize:
        return values.bitcast(keys) + np.iinfo(keys).min
    return values.converted(keys)


class Tournament:
    """Plays the tournament of `length` elements. `keys_at(first, count)` gives their keys.

    An element whose key is `absent` takes no part.
    """

    def __init__(
        self,
        k: KernelBuilder,
        memory: Pointer,
        dtype: DType,
        length: Scalar,
        keys_at: Callable[[Index, int], Vector],
    ) -> None:
        self.k, self.memory, self.dtype = k, memory, dtype
        self.absent = k.splat(np.iinfo(dtype).min, dtype)
        first = [k.scalar(0)]
        with k.as_long_as(lambda: first[0] * (k.lanes - 1) + k.lanes < length, first):
            first[0] = k.scalar((first[0] + 1) * k.lanes)
        self.first_leaf = first[0]
        self._fill_leaves(length, keys_at)
        self._fill_levels(length)

    def _fill_leaves(self, length: Scalar, keys_at: Callable[[Index, int], Vector]) -> None:
        k, leaves = self.k, self.memory + self.first_leaf
        whole = length & -k.lanes
        for first in k.range(0, whole, k.lanes):
            k.store(keys_at(first, k.lanes), leaves + first)
        k.store(self.absent, leaves + whole)
        for first in k.range(whole, length):
            k.store(keys_at(first, 1), leaves + first, 1)

    def _fill_levels(self, length: Scalar) -> None:
        k = self.k
        level = [self.first_leaf, length]  # where it starts, and its number of keys
        with k.as_long_as(lambda: level[0] > 0, level):
            above, vectors = self._parent(level[0]), (level[1] + (k.lanes - 1)) // k.lanes
            k.store(self.absent, self.memory + above + ((vectors - 1) & -k.lanes))
            for vector in k.range(0, vectors, nonempty=True):
                k.store(self._winner(level[0] + vector * k.lanes), self.memory + above + vector, 1)
            level[:] = above, vectors

    def _parent(self, place: Scalar) -> Scalar:
        return place // self.k.lanes - 1

    def _winner(self, first: Index) -> Vector:
        return combined_lanes("max", self.k.load(self.memory + first, self.dtype))

    def is_open(self) -> Flag:
        """Whether any element is left."""
        return self.k.any(self.k.load(self.memory, self.dtype) > self.absent)

    def take(self) -> Scalar:
        """Removes the best element that is left, and gives its position."""
        k, winner = self.k, self._winner(0)
        place = [k.scalar(-1)]
        with k.repeat(place) as again:
            below = (place[0] + 1) * k.lanes
            place[0] = k.first_lane(k.load(self.memory + below, self.dtype).compare("eq", winner)) + below
            again.append(place[0] < self.first_leaf)
        self._remove(place[0])
        return place[0] - self.first_leaf

    def _remove(self, leaf: Scalar) -> None:
        """Whole vectors are stored, because a load of one would have to wait for a narrower store."""
        k = self.k
        state: list[Scalar | Vector] = [leaf, self.absent]
        with k.repeat(state) as again:
            place, key = state
            assert isinstance(place, Scalar) and isinstance(key, Vector)
            vector = self.memory + (place & -k.lanes)
            here = k.lane_numbers().compare("eq", k.spread(place & (k.lanes - 1)))
            keys = k.load(vector, self.dtype).replaced(here, key)
            k.store(keys, vector)
            state[:] = self._parent(place), combined_lanes("max", keys)
            again.append(place >= k.lanes)
