"""Locks that a fork waits for, so that a child never inherits another thread's half-finished work."""

import importlib
import os
import threading
from types import ModuleType

llvm_lock, _import_lock = threading.RLock(), threading.RLock()

for _lock in (llvm_lock, _import_lock) if hasattr(os, "register_at_fork") else ():
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def imported(name: str) -> ModuleType:
    """For an import on first use. Python would leave the module locked in the child for ever."""
    with _import_lock:
        return importlib.import_module(name)
