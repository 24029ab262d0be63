"""Pauses the garbage collector. Planning makes enough objects to start a collection that outlasts it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.forking import after_fork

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
    finally:
        gc.enable()
        _pauses.discard(pause)


def _resume() -> None:
    if _pauses:
        gc.enable()
        _pauses.clear()


after_fork(_resume)  # the thread that would have resumed it does not exist in the child
