"""The table of words that one native function walks.

    head     a `TableHead`, then a `StepEntry` for each step
    chain    a `ChainHead`, then a `Link` for each stage and for each sibling of the last stage
    tasks    a `TaskEntry` for each, step by step

A task goes through its rows a band at a time, so no size changes the table's length.

Positions count words from the start of the table. Addresses in records are offsets from `bases`, which
are: the threads' scratch, the arena, the inputs, the outputs, then the constants.
"""

from typing import Generic, NamedTuple, TypeVar

TableWord = TypeVar("TableWord")  # a Dim while planning, and a run-time value in the walker

MOST_STAGES = 16  # in one chain
SCRATCH, ARENA, FIRST_INPUT = range(3)  # positions in `bases`
RUN_TASK, FIRST_KERNEL = range(2)  # positions in `kernels`, the addresses of the plan's functions
ALIGNMENT = 64  # bytes, of the arena, each thread's scratch and each constant
# The arena starts with a note for each of the plan's checks, which is cleared before the walk. It is three
# int64: whether the check has failed, the value, and its limit.
NOTE_BYTES = 24


class TableHead(NamedTuple, Generic[TableWord]):
    threads: TableWord  # the most that any step has
    tasks: TableWord  # their position


class StepEntry(NamedTuple, Generic[TableWord]):
    threads: TableWord  # the most that may share it
    first_task: TableWord
    end_task: TableWord


class TaskEntry(NamedTuple, Generic[TableWord]):
    first_image: TableWord
    end_image: TableWord
    first_group: TableWord
    end_group: TableWord
    first_row: TableWord  # of the last stage; for a sweep, items
    end_row: TableWord
    chain: TableWord  # its position


class ChainHead(NamedTuple, Generic[TableWord]):
    band: TableWord  # rows of the last stage
    stages: TableWord
    siblings: TableWord


class Callee(NamedTuple, Generic[TableWord]):
    kernel: TableWord  # its number
    record: TableWord  # its position


class RowBuffer(NamedTuple, Generic[TableWord]):
    """The scratch between two stages, and the window through which the second reads its rows.

    Each block of channels holds `capacity` adjacent rows. If they are several, it is padded to ALIGNMENT.
    """

    offset: TableWord  # in bytes, from the start of the thread's scratch
    bytes: TableWord
    block_bytes: TableWord
    row_bytes: TableWord
    row_stride: TableWord  # in elements
    capacity: TableWord
    stride: TableWord
    before: TableWord
    span: TableWord


class Link(NamedTuple, Generic[TableWord]):
    callee: Callee[TableWord]
    flushes: TableWord  # 1 if it runs with denormal numbers as zero
    groups: TableWord  # the call is made for each
    height: TableWord
    output: RowBuffer[TableWord]


HEAD_WORDS, STEP_WORDS = len(TableHead._fields), len(StepEntry._fields)
TASK_WORDS, CHAIN_WORDS = len(TaskEntry._fields), len(ChainHead._fields)
LINK_WORDS = len(Link._fields) - 2 + len(Callee._fields) + len(RowBuffer._fields)
