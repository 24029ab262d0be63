"""Locks that survive a fork, so that a child never inherits another thread's half-finished work."""

import gc
import importlib
import os
import threading
import weakref
from collections.abc import Callable
from types import ModuleType

_CAN_FORK = hasattr(os, "register_at_fork")

# A fork waits for these. It takes the import lock first, so nothing may import while it holds LLVM's.
llvm_lock, _import_lock = threading.RLock(), threading.RLock()
if _CAN_FORK:
    for _lock in (llvm_lock, _import_lock):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def imported(name: str) -> ModuleType:
    """For an import on first use. A fork in mid-import would leave the module locked in the child."""
    with _import_lock:
        if not gc.isenabled():
            return importlib.import_module(name)
        try:
            gc.disable()  # an import makes no garbage, and to look for some takes a sixth of its time
            return importlib.import_module(name)
        finally:
            gc.enable()


def importing() -> "threading.RLock":
    """The lock of `imported`, for code that loads a module by itself."""
    return _import_lock


def after_fork(function: Callable[[], object]) -> None:
    """Has every forked child call the function."""
    if _CAN_FORK:
        os.register_at_fork(after_in_child=function)


_locks: "weakref.WeakKeyDictionary[object, threading.RLock]" = weakref.WeakKeyDictionary()
after_fork(_locks.clear)


def lock_of(owner: object) -> "threading.RLock":
    """A lock that is free in a forked child. It suits work that publishes only finished results."""
    return _locks.setdefault(owner, threading.RLock())
