"""A compiled file that is open, with its weights mapped so that processes share them."""

import io
import mmap
import os
import weakref
from collections.abc import Callable
from typing import IO

import numpy as np

from lanewise.errors import ModelError, refusing
from lanewise.executable.container import FileReader
from lanewise.forking import lock_of
from lanewise.graph.node import Array
from lanewise.runtime.memory import pages

# Bytes. A smaller file is read, which spares its short calls the checks of `guarded`.
_LEAST_MAPPED = 1 << 18


class OpenFile:
    def __init__(self, source: str | bytes) -> None:
        """From a path, or from the file's contents."""
        self.name = repr(source) if isinstance(source, str) else "the compiled model"
        self._mapping: mmap.mmap | None = None
        self._file: IO[bytes]
        with refusing(f"cannot read {self.name}", OSError, ValueError):
            self._file = open(source, "rb", buffering=0) if isinstance(source, str) else io.BytesIO(source)  # noqa: SIM115
            weakref.finalize(self, self._file.close).atexit = False
            if isinstance(source, str):
                self._stamp = self._current_stamp()
                if self._stamp[0] >= _LEAST_MAPPED:
                    self._mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
                else:  # or it is a pipe
                    with self._file:
                        self._file = io.BytesIO(self._file.read())
            self.reader = FileReader(self._file, self.name)

    def weights(self) -> Array:
        offset, size = self.reader.header["weights"]
        if self._mapping is not None:
            return np.frombuffer(self._mapping, np.uint8, size, self.reader.start + offset)
        weights = pages(size)
        weights[:] = np.frombuffer(self.reader.section((offset, size)), np.uint8)
        return weights

    def contents(self) -> bytes:
        if self._mapping is None:
            assert isinstance(self._file, io.BytesIO)
            return self._file.getvalue()
        self.check()
        return self._mapping[:]

    def guarded(self, drive: Callable[..., int]) -> Callable[..., int]:
        """A file that is overwritten shows through its mapping, and a shorter one kills the process."""

        def checked(*arguments: object) -> int:
            self.check()
            status = drive(*arguments)
            self.check()
            return status

        return drive if self._mapping is None else checked

    def check(self) -> None:
        """Raises an error if the mapped file no longer holds what it did."""
        if self._mapping is None or (stamp := self._current_stamp()) == self._stamp:
            return
        with lock_of(self):  # it reads the mapping, since forked processes share the file's position
            if stamp[0] != self.reader.size or not self.reader.vouches_for(self._mapping):
                raise ModelError(
                    f"{self.name} was overwritten while it was in use; load it again. "
                    "To replace a file that is in use, rename the new one over it"
                )
            self._stamp = stamp

    def _current_stamp(self) -> tuple[int, int]:
        try:
            status = os.fstat(self._file.fileno())
        except OSError:
            with refusing(f"the descriptor of {self.name} has been closed; load it again", OSError):
                raise
        return status.st_size, status.st_ctime_ns if os.name == "posix" else status.st_mtime_ns
