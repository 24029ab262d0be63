"""The tensors in which a Loop or an If hands on the items of a sequence.

Each kind of reader has its own column, to which every item adds rows. So a loop only appends, and the
reader finds the items as it needs them. Before its first item a column has shape (0,), and then more axes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.expression import X, Y, Z, in_type
from lanewise.graph.limits import MOST_AXES
from lanewise.graph.node import INT64, DType, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Broadcast, Concat, Reshape, Transpose
from lanewise.graph.operators.tables import tensor_of
from lanewise.importers.compositions import shaping
from lanewise.program.parts import MISFIT
from lanewise.shapes.sizes import Dim


@dataclass(frozen=True)
class ItemColumn(ABC):
    holds_elements: ClassVar[bool] = True  # if not, it is int64 and follows from the items' shapes

    @abstractmethod
    def rows(self, item: Node) -> Node: ...

    @abstractmethod
    def all_rows(self, stack: Node) -> Node:
        """Of the items along its first axis, whose number may be open."""


@dataclass(frozen=True)
class Joined(ItemColumn):
    """For ConcatFromSequence. The joined axis comes first, then one of extent 1, and then the others.

    Items that cannot be joined make it a MISFIT. That is no error yet, since the reader may never run.
    """

    axis: int
    is_new_axis: bool

    def part(self, item: Node) -> Node:
        """What the item adds to the result."""
        return shaping.unsqueeze(item, [self.axis]) if self.is_new_axis else item

    def rows(self, item: Node) -> Node:
        if self.is_new_axis:
            return Reshape((1, 1, *item.shape))(item)
        if not -item.rank <= self.axis < item.rank:
            return _empty(MISFIT, item.dtype)
        return shaping.unsqueeze(self._to_front(item.rank)(item), [1])

    def all_rows(self, stack: Node) -> Node:
        count, *item = stack.shape
        if self.is_new_axis:
            return Reshape((count, 1, *item))(stack)
        if not -len(item) <= self.axis < len(item):
            return _empty(MISFIT, stack.dtype)
        moved = Transpose((0, *[1 + axis for axis in self._to_front(len(item)).order]))(stack)
        return Reshape((count * moved.shape[1], 1, *moved.shape[2:]))(moved)

    def joined(self, column: Node) -> Node:
        if column.shape[1] != 1:
            raise ModelError(f"the items of the sequence have shapes that do not join along axis {self.axis}")
        return self._to_front(column.rank - 1).inverse()(shaping.squeeze(column, [1]))

    def _to_front(self, rank: int) -> Transpose:
        axis = shaping.axis_of(self.axis, rank)
        return Transpose((axis, *[other for other in range(rank) if other != axis]))


@dataclass(frozen=True)
class Tally(ItemColumn):
    """For SequenceLength: an empty row for each item."""

    holds_elements = False

    def rows(self, item: Node) -> Node:
        return _empty((1, 0), INT64)

    def all_rows(self, stack: Node) -> Node:
        return Broadcast((stack.shape[0], 0))(self.rows(stack))


@dataclass(frozen=True)
class Elements(ItemColumn):
    """For SequenceAt: a row for each element."""

    def rows(self, item: Node) -> Node:
        return Reshape((math.prod(item.shape), 1))(item)

    def all_rows(self, stack: Node) -> Node:
        return self.rows(stack)


@dataclass(frozen=True)
class Directory(ItemColumn):
    """For SequenceAt: a row for each item, with its start in `Elements`, then its extents, and then -1."""

    holds_elements = False
    width: ClassVar[int] = 1 + MOST_AXES

    def rows(self, item: Node) -> Node:
        return self._entry(item.shape)

    def all_rows(self, stack: Node) -> Node:
        count, *item = stack.shape
        advance = tensor_of([math.prod(item), *[0] * MOST_AXES], (1, self.width), INT64)
        return Map(in_type(X + Y * Z, INT64), INT64)(self._entry(item), shaping.counting(count, 1), advance)

    def _entry(self, shape: Sequence[Dim]) -> Node:
        return tensor_of([0, *shape, *[-1] * (MOST_AXES - len(shape))], (1, self.width), INT64)


def _empty(shape: tuple[int, ...], dtype: DType) -> Node:
    return constant(np.zeros(shape, dtype))


def no_items(dtype: DType) -> Node:
    return _empty((0,), dtype)


def has_items(column: Node) -> bool:
    return column.rank > 1


def appended(parts: Sequence[Node], dtype: DType) -> Node:
    """As the driver would append them."""
    if not parts:
        return no_items(dtype)
    if any(x.shape[1:] != parts[0].shape[1:] for x in parts):
        parts = [x for x in parts if x.shape[0]] or parts[-1:]
    if any(x.shape[1:] != parts[0].shape[1:] for x in parts):
        return _empty(MISFIT, dtype)
    return Concat(0)(*parts) if parts[1:] else parts[0]
