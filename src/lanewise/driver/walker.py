"""The two generated functions that walk a plan's table: the caller's, and the workers'.

    void walk(word *table, void **kernels, void **bases, word scratch_bytes, word first, word end,
              void *control)
    void serve(void *control, word thread, word patience)

`control` is zeroed memory that the threads share, or null to work alone. For each step the caller gives
every thread a cursor over its own share of the tasks. A thread takes tasks from the front of its own
cursor, then from the back of the others', so one that is missing costs only time. A cursor holds all that a
claim depends on, and a worker looks at the job only while it holds a claim: a late worker can take a task
of a newer job, but never a stale one. executable/control.py states the protocol.
"""

from dataclasses import dataclass

from lanewise.codegen.float_mode import own_float_mode
from lanewise.codegen.system import SystemBuilder
from lanewise.codegen.values import Index, Pointer, Scalar
from lanewise.driver.tasks import JOB_WORDS, StepJob
from lanewise.executable.control import (
    BUSY,
    CURSOR_BITS,
    CURSORS,
    FINISHED,
    JOB,
    LINE,
    MOST_TASKS,
    YIELD_FUNCTION,
)
from lanewise.executable.table import RUN_TASK, SCRATCH, TASK_WORDS
from lanewise.targets import Target

_SPINS_PER_YIELD = 256


def _run_task(k: SystemBuilder, job: Pointer, task: Index, thread: Index, is_flushing: Pointer) -> None:
    k.call(k.load_pointer(job.to("ptr"), "i8"), job, task, thread, is_flushing)


def _cursor(control: Pointer, thread: Index) -> Pointer:
    return (control + CURSORS + thread * LINE).to("i64")


def _fields(k: SystemBuilder, cursor: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    front, back, threads = (((cursor >> i * CURSOR_BITS) & MOST_TASKS).resized(k.word) for i in range(3))
    return front, back, threads


def _take_tasks(
    k: SystemBuilder, control: Pointer, thread: Index, threads: Scalar, is_flushing: Pointer
) -> None:
    finished = [k.scalar(0)]
    for turn in k.range(0, threads, carry=finished):
        owner = k.scalar(thread + turn)
        place, own = (
            _cursor(control, k.select(owner < threads, owner, owner - threads)),
            k.scalar(turn).equals(0),
        )
        with k.repeat(finished) as again:
            cursor = k.load_acquire(place)
            front, back, invited = _fields(k, cursor)
            available = (front < back) & (invited > thread)
            with k.when(available, finished):
                claimed = k.select(own, cursor + 1, cursor - (1 << CURSOR_BITS))
                with k.when(k.exchange_if(place, cursor, claimed), finished):
                    _run_task(k, control + JOB, k.select(own, front, back - 1), thread, is_flushing)
                    finished[0] += 1
            again.append(available)
    with k.when(finished[0] > 0):
        k.add_release(finished[0], (control + FINISHED).to(k.word))


def _wait(k: SystemBuilder, control: Pointer, spins: Scalar) -> None:
    """Now and then gives up the core, in case the thread that is awaited needs it."""
    k.spin_hint()
    with k.when(k.scalar(spins % _SPINS_PER_YIELD).equals(_SPINS_PER_YIELD - 1)):
        function = k.load_pointer((control + YIELD_FUNCTION).to("ptr"), "i8")
        with k.when(k.is_set(function)):
            k.call(function)


@dataclass(frozen=True)
class Walk:
    is_hot = True

    def ir(self, target: Target, symbol: str) -> str:
        k = SystemBuilder(target)
        table, kernels, bases = k.pointer_parameter(), k.pointer_parameter("ptr"), k.pointer_parameter("ptr")
        scratch_bytes, first, end = (k.integer_parameter() for _ in range(3))
        control = k.pointer_parameter("i8")
        own_job = k.local("ptr", JOB_WORDS)
        run_task, scratch = k.load_pointer(kernels + RUN_TASK, "i8"), k.load_pointer(bases + SCRATCH, "i8")
        with own_float_mode(k) as is_flushing:
            for number in k.range(first, end):
                step = table + k.load_integer(table + number)
                threads = k.load_integer(step)
                start, stop = k.load_integer(step + 1), k.load_integer(step + 1 + threads)
                shared = k.is_set(control) & (threads > 1)
                job = k.select_pointer(shared, (control + JOB).to("ptr"), own_job)
                StepJob(run_task, table, kernels, bases, table + start, scratch, scratch_bytes).store(k, job)
                for task in k.range(0, k.select(shared, 0, (stop - start) // TASK_WORDS)):
                    _run_task(k, own_job, task, 0, is_flushing)
                with k.when(shared):
                    self._share(k, control, step, threads, is_flushing)
        return k.finish(symbol)

    def _share(
        self, k: SystemBuilder, control: Pointer, step: Pointer, threads: Scalar, is_flushing: Pointer
    ) -> None:
        def boundary(thread: Index) -> Scalar:
            return (k.load_integer(step + 1 + thread) - k.load_integer(step + 1)) // TASK_WORDS

        finished = (control + FINISHED).to(k.word)
        k.store_release(k.scalar(0), finished)
        for thread in k.range(0, threads):
            front, back, invited = (
                field.resized("i64") for field in (boundary(thread), boundary(thread + 1), threads)
            )
            k.store_release(
                front + (back + invited * (1 << CURSOR_BITS)) * (1 << CURSOR_BITS), _cursor(control, thread)
            )
        _take_tasks(k, control, 0, threads, is_flushing)
        spins = [k.scalar(0)]
        with k.repeat(spins) as again:
            waiting = k.load_acquire(finished) < boundary(threads)
            with k.when(waiting):
                _wait(k, control, spins[0])
            spins[0] += 1
            again.append(waiting)


@dataclass(frozen=True)
class Serve:
    """Returns once the driver has not been running for `patience` spins."""

    is_hot = True

    def ir(self, target: Target, symbol: str) -> str:
        k = SystemBuilder(target)
        control, thread, patience = k.pointer_parameter("i8"), k.integer_parameter(), k.integer_parameter()
        counts = [k.scalar(0), k.scalar(0)]  # spins since the last task, and since the last job
        with own_float_mode(k) as is_flushing, k.repeat(counts) as again:
            front, back, threads = _fields(k, k.load_acquire(_cursor(control, thread)))
            with k.when(front < back):
                _take_tasks(k, control, thread, threads, is_flushing)
            waited = k.select(front < back, 0, counts[0] + 1)
            _wait(k, control, waited)
            busy = k.load_acquire((control + BUSY).to(k.word)) > 0
            counts[:] = waited, k.select(busy, 0, counts[1] + 1)
            again.append(counts[1] < patience)
        return k.finish(symbol)
