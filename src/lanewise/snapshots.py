"""What a file held when it was read, whatever becomes of the file, at little cost in memory.

A large file is copied to a nameless one in the cache's folder, and the copy is mapped. The original is not,
because the process would be killed if another shortened it. A page of the copy is in the process's memory
only from its use until `release_pages`.
"""

import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from lanewise.errors import ignoring
from lanewise.settings import cache_folder

Contents = bytes | mmap.mmap

PIECE_BYTES = 8 << 20  # of weights, to work on at a time
_LARGEST_IN_MEMORY = 16 << 20

_mapped: weakref.WeakValueDictionary[int, mmap.mmap] = weakref.WeakValueDictionary()


def snapshot(path: Path) -> Contents:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > _LARGEST_IN_MEMORY and (folder := cache_folder()):
            with ignoring(OSError, ValueError):  # the cache is optional, and may be full
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=folder) as copy:
                    shutil.copyfileobj(file, copy, 1 << 20)
                    copy.flush()
                    mapping = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
                _mapped[id(mapping)] = mapping
                return mapping
            file.seek(0)
        return file.read()


def release_pages() -> None:
    """Always safe: the system maps a page again when it is next read."""
    for reference in _mapped.valuerefs():
        if (mapping := reference()) is not None and hasattr(mmap, "MADV_DONTNEED"):
            with ignoring(OSError):  # the process may have locked its memory
                mapping.madvise(mmap.MADV_DONTNEED)


def pieces_of(contents: Contents) -> Iterator[memoryview]:
    for start in range(0, len(contents), PIECE_BYTES):
        yield memoryview(contents)[start : start + PIECE_BYTES]
        release_pages()
