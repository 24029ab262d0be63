"""The table of words that one native function walks, and the control block that its threads share.

    header   the position of each step
    step     threads, then for each thread the position of its first task, then the end of the tasks
    task     first image, end image, first group, end group, position of the first call, end of the calls
    call     kernel number, position of its record, first, last, input shift, output shift, groups

Positions count words from the start of the table. Addresses in records are offsets from `bases`, which
are: the threads' scratch, the arena, the inputs, the outputs, then the constants.
"""

from dataclasses import dataclass

TASK_WORDS, CALL_WORDS = 6, 7
SCRATCH, ARENA, FIRST_INPUT = range(3)  # positions in `bases`
ALIGNMENT = 64  # bytes, of the arena, each thread's scratch and each constant

# Offsets in the control block. Each field has a pair of cache lines to itself.
LINE = 128
JOB, FINISHED, BUSY, YIELD_FUNCTION, CURSORS = range(0, 5 * LINE, LINE)
CURSOR_BITS = 24  # for each of a cursor's front and back; the thread count lies above them
MOST_TASKS = (1 << CURSOR_BITS) - 1  # in one step
MOST_THREADS = 256


def control_bytes(threads: int) -> int:
    return CURSORS + threads * LINE


@dataclass(frozen=True)
class StepInfo:
    """What a step does, for people."""

    nodes: tuple[str, ...]
    label: str
    kernels: tuple[int, ...]  # positions in the plan's kernels
    shape: tuple[int, ...]
    multiply_adds: int
    bytes: int  # read and written outside scratch
    tasks: int
