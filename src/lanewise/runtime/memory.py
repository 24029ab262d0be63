"""Pages for arenas and packed weights. They go back to the system with the last array on them."""

import contextlib
import ctypes
import mmap
import sys
import weakref
from collections.abc import Hashable, Sequence

import numpy as np

from lanewise.errors import ModelError
from lanewise.executable.table import ALIGNMENT
from lanewise.graph.node import Array
from lanewise.graph.sizes import round_up
from lanewise.lowering.views import Buffer

_HUGE_PAGE = 2 << 20
_OBJECT_HEADER = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def address_of(array: Array) -> int:
    """Read as NumPy's `PyArray_DATA` macro reads it: asking in Python takes longer than a small kernel."""
    return _word_at(id(array) + _OBJECT_HEADER).value


def pages(size: int) -> Array:
    """`size` zero bytes, aligned, on huge pages as far as they fill them."""
    huge = size // _HUGE_PAGE * _HUGE_PAGE if hasattr(mmap, "MADV_HUGEPAGE") else 0
    try:
        # Private, so that a forked child does not write to its parent's arena.
        mapping = mmap.mmap(-1, max(size, 1) + (huge and _HUGE_PAGE), access=mmap.ACCESS_COPY)
    except (OSError, OverflowError) as error:
        raise ModelError(f"cannot get {size} bytes of memory: {error}") from None
    whole = np.frombuffer(mapping, np.uint8)
    start = huge and -address_of(whole) % _HUGE_PAGE
    if huge:
        with contextlib.suppress(OSError):  # the kernel may be built without them
            mapping.madvise(mmap.MADV_HUGEPAGE, start, huge)
    return whole[start : start + size]


class Constants:
    """Packed constants, shared by the plans that use them and freed with the last of those."""

    def __init__(self) -> None:
        self._packed: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

    def load(self, buffers: Sequence[Buffer]) -> list[Array]:
        """New ones lie side by side in the order of their use, which is what prefetching expects."""
        found = [self._packed.get(buffer.key) for buffer in buffers]
        missing = [buffer for buffer, packed in zip(buffers, found, strict=True) if packed is None]
        free = (
            pages(sum([round_up(buffer.size, ALIGNMENT) for buffer in missing])) if missing else np.empty(0)
        )
        loaded = []
        for buffer, packed in zip(buffers, found, strict=True):
            if packed is None:
                assert buffer.contents is not None
                packed, free = free[: buffer.size], free[round_up(buffer.size, ALIGNMENT) :]
                contents = buffer.contents()
                packed.view(contents.dtype).reshape(contents.shape)[...] = contents
                self._packed[buffer.key] = packed
            loaded.append(packed)
        if sum([buffer.size for buffer in missing]) > _HUGE_PAGE // 8:
            trim_heap()
        return loaded


def trim_heap() -> None:
    """glibc would keep what parsing and packing have freed, which is several times the weights."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
