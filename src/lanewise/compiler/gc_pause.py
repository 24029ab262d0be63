"""Planning makes thousands of short-lived objects, and the full collection that they bring on outlasts it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: set[object] = set()


@contextmanager
def gc_paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:  # whatever other threads have done meanwhile
        gc.enable()
        _pauses.discard(pause)


def _resume() -> None:
    if _pauses:
        gc.enable()
        _pauses.clear()


if hasattr(os, "register_at_fork"):  # the thread that would have resumed it does not exist in the child
    os.register_at_fork(after_in_child=_resume)
