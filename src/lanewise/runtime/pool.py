"""The process's worker threads: ordinary Python threads that sit in generated code with the GIL released."""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import numpy as np

from lanewise.errors import ignoring
from lanewise.executable.control import MOST_THREADS, YIELD_FUNCTION, control_bytes
from lanewise.forking import after_fork
from lanewise.runtime.loader import native_function
from lanewise.runtime.memory import address_of, as_argument, pages

Result = TypeVar("Result")

_SERVE_TYPES = (ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_ssize_t)
_SPIN_SECONDS = 100e-6  # a worker spins for about twice this long before it parks
_SHORTEST_SPIN_SECONDS = 1e-10  # less than a cycle, so the clock is too coarse or has been frozen
_BURST_SECONDS = 2e-3  # after a longer rest, such as between frames, no second call is expected soon


class ThreadPool:
    """One caller owns the pool at a time; the others work alone."""

    def __init__(self) -> None:
        self._control = pages(control_bytes(MOST_THREADS))  # the workers keep the pool, and so this, alive
        self._address = as_argument(address_of(self._control))
        self._owner = threading.RLock()
        self._wakers: list[threading.Lock] = []
        if os.name == "posix":
            sched_yield = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p)
            self._control[YIELD_FUNCTION:].view(np.uintp)[0] = sched_yield.value or 0

    def run(
        self, walk: Callable[..., Result], arguments: tuple[object, ...], serve: int, threads: int
    ) -> Result:
        """Calls `walk` with its `arguments` and the control block. New workers run the code at `serve`."""
        if threads == 1:
            return walk(*arguments, None)
        is_owner = False
        try:
            if not (is_owner := self._owner.acquire(False)):
                return walk(*arguments, None)
            if len(self._wakers) < threads - 1:
                self._grow(native_function(serve, None, *_SERVE_TYPES), threads)
            for waker in self._wakers[: threads - 1]:
                if waker.locked():
                    waker.release()
            return walk(*arguments, self._address)
        finally:
            # Ctrl-C can strike after any call, so none may come before the release. An RLock refuses
            # a thread that does not hold it.
            try:
                self._owner.release()
            except RuntimeError:
                if is_owner:
                    raise

    def _grow(self, serve: Callable[..., None], threads: int) -> None:
        spins, durations = 2000, []
        for _ in range(3):  # a spin takes from one cycle to over a hundred, depending on the processor
            start = time.perf_counter()
            serve(self._address, 0, spins)
            durations.append(time.perf_counter() - start)
        spin_seconds = min(durations) / spins
        patience = int(_SPIN_SECONDS / spin_seconds) if spin_seconds > _SHORTEST_SPIN_SECONDS else spins

        def work(thread: int, waker: threading.Lock) -> None:
            while True:
                parked = time.perf_counter()
                waker.acquire()
                in_a_burst = time.perf_counter() - parked < _BURST_SECONDS
                serve(self._address, thread, patience if in_a_burst else patience // 8)

        for thread in range(len(self._wakers) + 1, threads):
            waker = threading.Lock()
            self._wakers.append(waker)
            with ignoring(RuntimeError):  # no thread to be had: its tasks are taken by the others
                threading.Thread(target=work, args=(thread, waker), name="lanewise", daemon=True).start()


@cache
def process_pool() -> ThreadPool:
    return ThreadPool()


after_fork(process_pool.cache_clear)
