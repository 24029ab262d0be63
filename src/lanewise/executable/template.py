"""A template as the words that the driver reads. Positions count from the first word.

head     a `TemplateHead`
probes   a `Probe` for each number that the template needs to know of its inputs
tape     a `TapeEntry` for each operation
gaps     pairs: a position in the plan, and that of the tape's value which goes there
plan     a `PlanHead`; the bytes of each input and output for one image; the outputs' headers; the table
"""

from enum import IntEnum
from typing import Generic, NamedTuple

from lanewise.executable.table import TableWord


class TemplateHead(NamedTuple, Generic[TableWord]):
    """The position of each section but the first, and the layout of a site's room."""

    tape: TableWord
    gaps: TableWord
    plan: TableWord
    end: TableWord
    bases_in_room: TableWord  # the tape's values come before
    plan_in_room: TableWord
    constants: TableWord  # their number


class ProbeKind(IntEnum):
    HEADER = 0  # `place` is a `TensorField`
    INT32 = 1  # `place` counts elements
    INT64 = 2
    CONTENTS = 3  # must equal the bytes at position `expected`


class Probe(NamedTuple, Generic[TableWord]):
    """An input's rank comes before its extents and those before its elements, so each read is in bounds."""

    input: TableWord
    kind: TableWord
    place: TableWord
    expected: TableWord
    dimension: TableWord  # the tape's dimension that gets the number, or -1 if that must equal `expected`


class PlanHead(NamedTuple, Generic[TableWord]):
    arena_bytes: TableWord
    scratch_bytes: TableWord  # for each thread
    workspace_bytes: TableWord
    steps: TableWord
    checks: TableWord
    images: TableWord  # the table is walked for each, or once for a whole batch
    table: TableWord  # its position in the plan
