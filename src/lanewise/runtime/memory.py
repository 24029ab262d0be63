"""Pages for arenas and packed weights. They go back to the system with the last array on them."""

import ctypes
import mmap
import struct
import sys

import numpy as np

from lanewise.errors import LanewiseError, ModelError, ignoring, refusing
from lanewise.graph.node import Array, DType

_HUGE_PAGE = 2 << 20
DATA_OFFSET = object.__basicsize__  # in an array object, of the address of its elements
_word_at = ctypes.c_size_t.from_address
# Not `c_void_p` objects: free-threaded Python locks one to pass it, and a fork can strand that lock.
as_argument = ctypes.c_void_p.from_param


def address_of(array: Array) -> int:
    """Read as NumPy's `PyArray_DATA` macro reads it: asking in Python takes longer than a small kernel."""
    return _word_at(id(array) + DATA_OFFSET).value


_probe = np.zeros(2)[1:]
if address_of(_probe) != _probe.ctypes.data:
    raise LanewiseError(f"the arrays of NumPy {np.__version__} are not laid out as lanewise expects")


def pages(size: int) -> Array:
    """`size` zero bytes, aligned, on huge pages as far as they fill them."""
    huge_bytes = size // _HUGE_PAGE * _HUGE_PAGE if hasattr(mmap, "MADV_HUGEPAGE") else 0
    slack = _HUGE_PAGE if huge_bytes else 0
    with refusing(f"cannot get {size} bytes of memory", OSError, OverflowError):
        # Private, so that a forked child does not write to its parent's arena.
        mapping = mmap.mmap(-1, max(size, 1) + slack, access=mmap.ACCESS_COPY)
    whole, start = np.frombuffer(mapping, np.uint8), 0
    if huge_bytes:
        start = -address_of(whole) % _HUGE_PAGE
        with ignoring(OSError):  # the kernel may be built without huge pages
            mapping.madvise(mmap.MADV_HUGEPAGE, start, huge_bytes)
    return whole[start : start + size]


def new_array(shape: tuple[int, ...], dtype: DType, raising: type[LanewiseError] = ModelError) -> Array:
    try:
        return np.empty(shape, dtype)
    except Exception:
        what = f"cannot get memory for a tensor of shape {shape}, which is too large"
        with refusing(what, MemoryError, ValueError, raising=raising):
            raise


class Workspace:
    """The tensors between the parts of one call, and after them the arena and the scratch of each plan."""

    def __init__(self, memory: Array) -> None:
        self.memory, self.address, self.size = memory, address_of(memory), len(memory)
        self.argument = struct.pack("Pn", self.address, self.size)  # for the driver


class Workspaces:
    """One for each call that is under way, kept for later calls."""

    def __init__(self) -> None:
        self.idle: list[Workspace] = []

    def new(self, size: int) -> Workspace:
        return Workspace(pages(size))

    def take(self) -> Workspace:
        with ignoring(IndexError):
            return self.idle.pop()
        return self.new(0)


def trim_heap() -> None:
    """glibc would keep what parsing and packing have freed, which is several times the weights."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
