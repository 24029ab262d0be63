"""Reads the tables of a flatbuffer for which there are no bindings. A field goes by its position."""

from collections.abc import Iterator

import numpy as np
from flatbuffers.table import Table

from lanewise.graph.node import Array
from lanewise.snapshots import Contents


def root_of(data: Contents) -> Table:
    return Table(data, int.from_bytes(data[:4], "little"))


def child(table: Table, field: int) -> list[Table]:
    """Empty if the field is absent."""
    offset = table.Offset(_slot(field))
    return [Table(table.Bytes, table.Indirect(table.Pos + offset))] if offset else []


def children(table: Table, field: int) -> Iterator[Table]:
    if offset := table.Offset(_slot(field)):
        for index in range(table.VectorLen(offset)):
            yield Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * index))


def integer(table: Table, field: int, kind: type) -> int:
    """`kind` is one of `flatbuffers.number_types`. An absent field is 0."""
    return int(table.GetSlot(_slot(field), 0, kind))


def numbers(table: Table, field: int, kind: type) -> Array:
    offset = table.Offset(_slot(field))
    return np.asarray(table.GetVectorAsNumpy(kind, offset) if offset else [])


def _slot(field: int) -> int:
    return 4 + 2 * field
