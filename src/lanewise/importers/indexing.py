"""Gathers and scatters as files spell them. With `wraps`, a negative index counts from the end."""

import math
from typing import NamedTuple

from lanewise.errors import ModelError
from lanewise.graph.node import INT32, Node
from lanewise.graph.operators.indexing import Combine, Scatter, Take
from lanewise.graph.operators.movement import Reshape, Slice
from lanewise.graph.sizes import Shape, fixed
from lanewise.importers import shaping
from lanewise.importers.decompositions import cast


class Places(NamedTuple):
    """The elements of a tensor that some indices name, in the terms of `Indexing`."""

    axes: tuple[int, ...]
    along: tuple[int | None, ...]
    extents: Shape
    indices: tuple[Node, ...]

    def take(self, x: Node, wraps: bool = True) -> Node:
        return Take(self.axes, self.along, self.extents, wraps)(x, *self._wide_indices())

    def scatter(self, x: Node, updates: Node, combine: Combine = "replace", wraps: bool = True) -> Node:
        return Scatter(self.axes, self.along, self.extents, wraps, combine)(x, updates, *self._wide_indices())

    def _wide_indices(self) -> list[Node]:
        return [cast(x, INT32) if x.dtype.kind in "iu" and x.dtype.itemsize < 4 else x for x in self.indices]


def slices(x: Node, axis: int, indices: Node, batch_axes: int = 0) -> Places:
    """Each index names a whole slice across `axis`. The first `batch_axes` of both tensors go together."""
    if not 0 <= batch_axes <= min(axis, indices.rank) or x.shape[:batch_axes] != indices.shape[:batch_axes]:
        raise ModelError(f"shapes {x.shape} and {indices.shape} do not share {batch_axes} batch axes")
    batch, own, after = indices.shape[:batch_axes], indices.shape[batch_axes:], x.shape[axis + 1 :]
    spread = Reshape((*batch, *[1] * (axis - batch_axes), *own, *[1] * len(after)))(indices)
    along = (*range(axis), *[None] * len(own), *range(axis + 1, x.rank))
    return Places((axis,), along, (*x.shape[:axis], *own, *after), (spread,))


def elements(x: Node, axis: int, indices: Node) -> Places:
    """Each index names one element, whose position on the other axes is the index's own."""
    if indices.rank != x.rank:
        raise ModelError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}")
    return Places(
        (axis,), tuple([None if i == axis else i for i in range(x.rank)]), indices.shape, (indices,)
    )


def coordinates(x: Node, indices: Node, batch_axes: int = 0) -> Places:
    """The last axis of the indices lists positions on the first axes of `x`, after its `batch_axes`."""
    end = batch_axes + int(indices.shape[-1]) if 0 <= batch_axes < indices.rank else -1
    if not batch_axes < end <= x.rank or x.shape[:batch_axes] != indices.shape[:batch_axes]:
        raise ModelError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}")
    own, after = indices.shape[:-1], x.shape[end:]
    spread = Reshape((*own, *[1] * len(after)))
    columns = [spread(Slice(len(own), i, 1)(indices)) for i in range(end - batch_axes)]
    along = (*range(batch_axes), *[None] * (len(own) - batch_axes), *range(end, x.rank))
    return Places(tuple(range(batch_axes, end)), along, (*own, *after), tuple(columns))


def gather(x: Node, axis: int, indices: Node, wraps: bool = True) -> Node:
    """Indices that are known beforehand often make a mere view. A dynamic number of them never does."""
    if indices.is_constant and fixed(math.prod(indices.shape)) is not None:
        return shaping.gather(x, axis, indices)
    return slices(x, axis, indices).take(x, wraps)
