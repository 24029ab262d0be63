"""Computes and packs a plan's constants, into memory that later plans share."""

import weakref
from collections.abc import Hashable, Sequence

from lanewise.executable.serialising import ByContents, contents_name
from lanewise.executable.table import ALIGNMENT
from lanewise.forking import lock_of
from lanewise.graph.node import Array
from lanewise.lowering.views import Buffer
from lanewise.runtime.memory import pages, trim_heap
from lanewise.shapes.sizes import round_up, specialise
from lanewise.snapshots import release_pages

_WORTH_TRIMMING = 1 << 18  # bytes packed at once


class PackedConstants:
    """Each is packed once, however many threads ask, and is freed with the last plan that uses it."""

    def __init__(self, stored: ByContents | None = None) -> None:
        """`stored` came from the cache, so it is not known what they were packed from."""
        self._stored = stored
        self._packed: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

    def load(self, buffers: Sequence[Buffer]) -> list[Array]:
        with lock_of(self):
            found = {buffer: self._packed.get(buffer.key) for buffer in buffers}
            loaded = {buffer: packed for buffer, packed in found.items() if packed is not None}
            if missing := [buffer for buffer in buffers if buffer not in loaded]:
                loaded.update(zip(missing, self._pack(missing), strict=True))
        return [loaded[buffer] for buffer in buffers]

    def _pack(self, buffers: Sequence[Buffer]) -> list[Array]:
        """They lie side by side in the order of their use, which is what prefetching expects."""
        size = sum([round_up(specialise(buffer.size), ALIGNMENT) for buffer in buffers])
        free, arrays = pages(size), []
        for buffer in buffers:
            assert buffer.fill is not None
            packed = free[: specialise(buffer.size)]
            buffer.fill(packed)
            release_pages()
            if self._stored and (twin := self._stored.get(contents_name(packed))) is not None:
                packed = twin
            else:
                free = free[round_up(specialise(buffer.size), ALIGNMENT) :]
            self._packed[buffer.key] = packed
            arrays.append(packed)
        if size > _WORTH_TRIMMING:
            trim_heap()
        return arrays
