"""The process's worker threads: ordinary Python threads that sit in generated code with the GIL released."""

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Callable
from functools import cache

import numpy as np

from lanewise.compiler import code
from lanewise.executable.table import YIELD_FUNCTION, control_bytes
from lanewise.kernels import walker
from lanewise.runtime.memory import address_of, pages
from lanewise.settings import MOST_THREADS
from lanewise.targets import Target

_WORD, _POINTER = ctypes.c_ssize_t, ctypes.c_void_p
_SPIN_SECONDS = 100e-6  # a worker spins for about twice this long before it parks
_BURST_SECONDS = 2e-3  # after a longer rest, such as between frames, no second call is expected soon


@cache
def walk_function(target: Target) -> Callable[..., None]:
    prototype = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER, _WORD, _WORD, _WORD, _POINTER)
    return prototype(*code.addresses([walker.Walk()], target))


class Pool:
    """One caller owns the pool at a time; the others work alone."""

    def __init__(self) -> None:
        self._control = pages(control_bytes(MOST_THREADS))  # outlives the workers, who refer to the pool
        self._address = address_of(self._control)
        self._owner = threading.RLock()
        self._wakers: list[threading.Lock] = []
        if os.name == "posix":
            give_way = ctypes.cast(ctypes.CDLL(None).sched_yield, _POINTER).value or 0
            self._control[YIELD_FUNCTION:].view(np.uintp)[0] = give_way

    def run(self, target: Target, threads: int, *arguments: object) -> None:
        """Walks a plan; `arguments` are those of `walk` but for the control block."""
        walk = walk_function(target)
        try:
            if threads == 1 or not self._owner.acquire(blocking=False):
                return walk(*arguments, None)
            if len(self._wakers) < threads - 1:
                self._grow(target, threads)
            for waker in self._wakers[: threads - 1]:
                if waker.locked():
                    waker.release()
            return walk(*arguments, self._address)
        finally:
            # Ctrl-C can strike between taking the lock and noting that it was taken, so ask the lock.
            if self._owner._is_owned():  # type: ignore[attr-defined]
                self._owner.release()

    def _grow(self, target: Target, threads: int) -> None:
        serve = ctypes.CFUNCTYPE(None, _POINTER, _WORD, _WORD)(*code.addresses([walker.Serve()], target))
        spins, durations = 2000, []
        for _ in range(3):  # a spin takes from one cycle to over a hundred, depending on the processor
            start = time.perf_counter()
            serve(self._address, 0, spins)
            durations.append(time.perf_counter() - start)
        patience = int(spins * _SPIN_SECONDS / min(durations))

        def work(thread: int, waker: threading.Lock) -> None:
            while True:
                parked = time.perf_counter()
                waker.acquire()
                in_a_burst = time.perf_counter() - parked < _BURST_SECONDS
                serve(self._address, thread, patience if in_a_burst else patience // 8)

        for thread in range(len(self._wakers) + 1, threads):
            self._wakers.append(threading.Lock())
            with contextlib.suppress(RuntimeError):  # no thread to be had: its tasks are taken by the others
                threading.Thread(
                    target=work, args=(thread, self._wakers[-1]), name="lanewise", daemon=True
                ).start()


@cache
def process_pool() -> Pool:
    return Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=process_pool.cache_clear)
