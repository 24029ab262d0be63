"""The generated function that walks a plan's table, on the caller's thread.

    void walk(word *table, void **kernels, void **bases, word scratch_bytes, word first, word end,
              void *control)

`control` is the caller's block of executable/control.py, or null to work alone. For each step the caller
deals the tasks evenly among the threads that are there, by giving each a cursor. A thread takes tasks from
the front of its own cursor, then from the back of others', and the caller from all. So one that is late, slow
or gone costs only time. A cursor holds all that a claim depends on, and a worker looks at the job only while
it holds a claim: a late worker can take a task of a newer step, but never a stale one.

No two threads write the same word to finish a step, so the barrier takes a few transfers of a cache line,
which overlap, however many threads there are.
"""

from dataclasses import dataclass

from lanewise.codegen.float_mode import own_float_mode
from lanewise.codegen.system import SystemBuilder
from lanewise.codegen.values import Pointer, Scalar
from lanewise.driver.tasks import JOB_WORDS, PlanJob
from lanewise.driver.team import Cursor, Team, run_task, unless_zero
from lanewise.executable.control import JOB, LIMIT, WANTED
from lanewise.executable.table import HEAD_WORDS, RUN_TASK, SCRATCH, STEP_WORDS, StepEntry, TableHead
from lanewise.targets import Target


@dataclass(frozen=True)
class Walk:
    is_hot = True

    def ir(self, target: Target, symbol: str) -> str:
        k = SystemBuilder(target)
        table, kernels, bases = k.pointer_parameter(), k.pointer_parameter("ptr"), k.pointer_parameter("ptr")
        scratch_bytes, first, end = (k.integer_parameter() for _ in range(3))
        team, own_job = Team(k, k.pointer_parameter("i8")), k.local("ptr", JOB_WORDS)
        head = TableHead(*[k.load_integer(table + i) for i in range(HEAD_WORDS)])
        function, scratch = k.load_pointer(kernels + RUN_TASK, "i8"), k.load_pointer(bases + SCRATCH, "i8")
        job = PlanJob(function, table, kernels, bases, table + head.tasks, scratch, scratch_bytes)
        job.store(k, own_job)
        wanted = [k.scalar(1)]
        with k.when(k.is_set(team.control) & (head.threads > 1), wanted):
            job.store(k, (team.control + JOB).to("ptr"))
            wanted[0] = unless_zero(k, team.read(LIMIT), head.threads)
            with k.when(team.read(WANTED) < wanted[0]):
                k.store_release(wanted[0], team.word(WANTED))
        with own_float_mode(k) as is_flushing:
            for number in k.range(first, end):
                words = table + HEAD_WORDS + number * STEP_WORDS
                step = StepEntry(*[k.load_integer(words + i) for i in range(STEP_WORDS)])
                with k.when(wanted[0] > 1), k.when(team.lowest_vacancy() < wanted[0]):
                    crew = team.first()
                    crew.wake_one(crew.survey().needed)  # which wakes the others
                threads = k.scalar(k.min(step.threads, wanted[0]))
                for task in k.range(k.select(threads > 1, step.end_task, step.first_task), step.end_task):
                    run_task(k, own_job, task, 0, is_flushing)
                with k.when(threads > 1):
                    _share(team, step, threads, is_flushing)
        return k.finish(symbol)


def _share(team: Team, step: StepEntry[Scalar], threads: Scalar, is_flushing: Pointer) -> None:
    k, count = team.k, step.end_task - step.first_task
    present, earlier = k.scalar(k.min(team.lowest_vacancy(), threads)), _finished(team, threads)
    # Place i gets the tasks up to count * (i + 1) // present, found by subtraction since ARMv7 cannot divide.
    dealt = [step.first_task, k.scalar(0)]
    for place in k.range(0, present, carry=dealt, nonempty=True):
        front, dealt[1] = dealt[0], dealt[1] + count
        with k.as_long_as(lambda: dealt[1] >= present, dealt):
            dealt[:] = dealt[0] + 1, dealt[1] - present
        k.store_release(Cursor(front, dealt[0], threads).packed(), team.cursor(place))
    team.take_tasks(0, k.range(0, present, nonempty=True), is_flushing)
    spins = [k.scalar(0)]
    with k.as_long_as(lambda: (_finished(team, threads) - earlier).differs(count), spins):
        team.first().spin(spins[0])
        spins[0] += 1


def _finished(team: Team, threads: Scalar) -> Scalar:
    total = [team.k.scalar(0)]
    for place in team.k.range(0, threads, carry=total, nonempty=True):
        total[0] += team.k.load_acquire(team.done(place))
    return total[0]
