"""The control block through which threads share tasks. It is a stable part of the compiled file's format.

A process's workers run the `serve` of whichever model came first, and take tasks from code of any release.
So they may rely on this protocol alone. Each caller has a block to itself, and the blocks of a process lie
BLOCK_BYTES apart. A block of zeros is a valid lone one. A field is a word unless it says otherwise.

**Teams.** A block has numbered places. Its caller has place 0, and a worker may hold one other place in one
block. It takes and leaves a place by a compare-and-swap of TAKEN, with acquire and release.

    WANTED    the places that the caller can use, its own included. 0 once its call is over
    LIMIT     what the caller may set WANTED to at most, or 0 for no limit
    NUMBER    of this block, from 0
    TAKEN     64 bits: the places that workers hold

**Workers** are numbered from 1. The first block has what they share:

    LATER_BLOCKS    how many more are in use
    CORES           the most callers and workers to be awake at once, or 0 for no limit
    PATIENCE        the spins that a worker makes while it is not needed, before it sleeps
    SLEEPING        64 bits, one for each worker. It sets its own and calls WAIT. Who clears it calls POST
    YIELD, WAIT, POST   addresses of `void f(void)`, which may be null, `f(void *lock, 1)` and `f(void *lock)`
    LOCK            in the line of the place with a worker's number: its lock. Without one, `serve` returns

**Tasks.** Each place has a line:

    CURSOR    64 bits: from the lowest, `front` and `back` of CURSOR_BITS each, then `threads`. The tasks from
              `front` to `back - 1` are unclaimed
    DONE      how many tasks the holders of this place have ever finished. It wraps around

JOB holds a function's address, and the rest of its line is private to that function. The caller writes it and
then stores cursors, with release. Only a thread whose place is below a cursor's `threads` may claim from it,
by a compare-and-swap with acquire: of its own cursor it takes `front` and raises that, and of another it
lowers `back` and takes that. It reads JOB only while it holds a claim, and for each claim calls, in Linux's
convention,

    void function(void *job, word task, word place, word *is_flushing)

where `job` is the address of JOB. Then it adds one to its DONE, with release. The caller takes whatever is
left, and the tasks are over once it reads, with acquire, that the DONE words have together grown by their
number.

A task starts with rounding to nearest. `is_flushing` points to a word of its thread's: 1 if denormal inputs
and results are now taken for zero (FTZ and DAZ on x86, FZ on ARM), else 0. An earlier task may have left
either. A task may switch those bits, and no others, if it updates the word. The thread restores its own mode.
"""

# Offsets in bytes. What different threads write lies in different pairs of cache lines.
LINE = 128
JOB = 0
WANTED, LIMIT, NUMBER, TAKEN = range(LINE, LINE + 32, 8)
LATER_BLOCKS, CORES, PATIENCE, SLEEPING, YIELD, WAIT, POST = range(2 * LINE, 2 * LINE + 56, 8)
PLACES = 3 * LINE
CURSOR, DONE, LOCK = range(0, 24, 8)  # within the line of a place

CURSOR_BITS = 28
MOST_TASKS = (1 << CURSOR_BITS) - 1  # in one plan
MOST_PLACES = 64  # so no call is shared among more threads


def control_bytes(threads: int) -> int:
    return PLACES + threads * LINE


BLOCK_BYTES = control_bytes(MOST_PLACES)
