"""The control block through which threads share tasks. It is a stable part of the compiled file's format.

A process's workers run the `serve` of whichever model came first, and take tasks from code of any release.
So they may rely on this protocol alone. The block starts as zeros, and has one caller at a time: thread 0.

    JOB             a function's address, in the first word. The rest of the line is private to that function
    FINISHED        a word: how many of the job's tasks are done
    BUSY            a word: 1 while the caller may yet publish a job, so that workers stay awake, else 0
    YIELD_FUNCTION  null, or the address of a `void f(void)` that a waiting thread calls to give up its core
    CURSORS         a line for each thread, which starts with 64 bits: from the lowest, `front` and `back` of
                    CURSOR_BITS each, then `threads`. The tasks from `front` to `back - 1` are unclaimed

The caller writes JOB, zeroes FINISHED and then stores, with release, the cursor of each thread below
`threads`. Only a thread whose number is below a cursor's `threads` may claim from it, by a compare-and-swap
with acquire: of its own cursor it takes `front` and raises that, and of another it lowers `back` and takes
that. It reads JOB only while it holds a claim, and for each claim calls, in Linux's convention,

    void function(void *job, word task, word thread, word *is_flushing)

where `job` is the address of the JOB line. Before it waits again, it adds its count of tasks to FINISHED,
with release. The job is over, and JOB free, once the caller reads the number of tasks there, with acquire.

A task starts with rounding to nearest. `is_flushing` points to a word of its thread's: 1 if denormal inputs
and results are now taken for zero (FTZ and DAZ on x86, FZ on ARM), else 0. An earlier task may have left
either. A task may switch those bits, and no others, if it updates the word. The thread restores its own mode.
"""

# Offsets in the control block. Each field has a pair of cache lines to itself.
LINE = 128
JOB, FINISHED, BUSY, YIELD_FUNCTION, CURSORS = range(0, 5 * LINE, LINE)
CURSOR_BITS = 24  # for each of a cursor's front and back; the thread count lies above them
MOST_TASKS = (1 << CURSOR_BITS) - 1  # in one step
MOST_THREADS = 256


def control_bytes(threads: int) -> int:
    return CURSORS + threads * LINE
