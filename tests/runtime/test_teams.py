"""How callers and workers find each other. The tasks are Python functions, which can wait and count."""

import ctypes
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lanewise.driver.walker import Walk
from lanewise.driver.worker import Serve
from lanewise.executable import control
from lanewise.runtime.loader import native_function
from lanewise.runtime.memory import address_of, pages
from lanewise.runtime.pool import ThreadPool
from tests.support.generated import address_of_function, callback
from tests.support.threads import with_processors

pytestmark = pytest.mark.portable
PATIENCE = 20  # seconds


def run(pool, threads, steps, task):
    """`steps` has the threads and the count of tasks of each. `task` is given its number and its place."""
    ends = np.cumsum([count for _, count in steps])
    entries = [(shared, end - count, end) for (shared, count), end in zip(steps, ends, strict=True)]
    table = np.array([threads, 0, *np.ravel(entries)], np.intp)
    kernels = np.array([callback(lambda job, number, place, mode: task(number or 0, place or 0) or 0, 4)])
    walk = native_function(address_of_function(Walk()), None, *[ctypes.c_void_p] * 7)

    def drive(block):
        walk(address_of(table), address_of(kernels), address_of(kernels), 0, 0, len(steps), block)
        if block:
            ctypes.c_size_t.from_address(ctypes.cast(block, ctypes.c_void_p).value + control.WANTED).value = 0

    pool.run(drive, (), address_of_function(Serve()), threads)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


def sleepers(pool):
    return int(pool._memory[control.SLEEPING :][:8].view(np.uint64)[0]).bit_count()


def test_a_worker_runs_a_job_that_is_no_plan():
    """Files of other releases count on a worker's reading only the job's first word."""
    block, calls = pages(control.control_bytes(2)), []
    words, lines = block.view(np.int64), [control.PLACES + place * control.LINE for place in range(2)]

    def task(job, number, place, is_flushing):
        calls.append((job, number, place, ctypes.c_ssize_t.from_address(is_flushing).value))
        words[control.WANTED // 8] = 2 * (len(calls) < 4)
        return 0

    words[: control.LINE // 8] = callback(task, 4), *[-1] * (control.LINE // 8 - 1)
    words[control.WANTED // 8] = 2
    for line, (front, back) in zip(lines, [(1, 3), (3, 5)], strict=True):
        words[line // 8] = front | back << control.CURSOR_BITS | 2 << 2 * control.CURSOR_BITS
    native_function(address_of_function(Serve()), None, *[ctypes.c_void_p] * 2)(address_of(block), 1)
    assert calls == [(address_of(block), number, 1, 0) for number in (2, 1, 3, 4)]
    assert (words[(lines[1] + control.DONE) // 8], words[control.TAKEN // 8]) == (4, 0)


def test_each_task_runs_once_after_the_step_before_and_in_a_place_of_its_own():
    rng, pool = np.random.default_rng(0), ThreadPool()

    def caller(seed):
        steps = [
            (int(threads), int(count))
            for threads, count in np.random.default_rng(seed).integers(1, 9, (12, 2))
        ]
        step_of = [number for number, (_, count) in enumerate(steps) for _ in range(count)]
        finished, busy, faults = [], set(), []

        def task(number, place):
            step = step_of[number]
            if place in busy or place >= steps[step][0] or len(finished) < step_of.index(step):
                faults.append((number, place))
            busy.add(place)
            time.sleep(0.0001)
            busy.discard(place)
            finished.append(number)

        run(pool, 8, steps, task)
        assert not faults and sorted(finished) == list(range(len(step_of)))

    with with_processors(8), ThreadPoolExecutor(3) as callers:
        list(callers.map(caller, rng.integers(1000, size=9)))


def test_sleeping_workers_all_wake_for_one_long_step():
    pool, places = ThreadPool(), set()

    def meet(number, place):
        places.add(place)
        until(lambda: len(places) == 6)

    with with_processors(6):
        for _ in range(2):
            places.clear()
            run(pool, 6, [(6, 6)], meet)
            assert places == set(range(6)) and until(lambda: sleepers(pool) == 5)


def test_a_small_plan_wakes_only_the_workers_that_it_can_use():
    pool, asleep = ThreadPool(), []
    with with_processors(6):
        run(pool, 6, [(6, 6)], lambda *_: None)
        assert until(lambda: sleepers(pool) == 5)
        run(pool, 2, [(2, 4)] * 5, lambda *_: time.sleep(0.001) or asleep.append(sleepers(pool)))
    assert min(asleep) == 4


def test_two_callers_share_the_workers_evenly():
    """The second comes when the first has them all."""
    pool, recent, stop = ThreadPool(), defaultdict(dict), threading.Event()

    def teams():
        return sorted(list(recent["caller"].values()).count(name) for name in "ab")

    def caller(name):
        def task(number, place):
            if not stop.is_set():
                recent["caller"][threading.get_ident()] = name
                time.sleep(0.002)

        run(pool, 5, [(5, 10)] * 3000, task)

    with with_processors(8), ThreadPoolExecutor(2) as callers:
        try:
            calls = [callers.submit(caller, "a")]
            assert until(lambda: teams() == [0, 5])
            calls.append(callers.submit(caller, "b"))
            assert until(lambda: teams() == [3, 3])
        finally:
            stop.set()
        assert [call.result() for call in calls] == [None, None]


def test_no_more_threads_work_than_there_are_processors():
    takers, before = set(), threading.active_count()
    with with_processors(2):
        run(
            ThreadPool(),
            16,
            [(16, 32)] * 3,
            lambda *_: time.sleep(0.001) or takers.add(threading.get_ident()),
        )
    assert len(takers) == 2 and threading.active_count() <= before + 1
