"""Compiled code and compiled models on disk. Whatever is wrong with an entry costs only a compile.

An entry is a checksum and then its contents. Contents get executed, so only the user's own files are read.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from lanewise.errors import ignoring
from lanewise.settings import cache_folder

PACKAGE = os.path.dirname(os.path.abspath(__file__))
MOST_BYTES = 2 << 30
_SUFFIX, _UNFINISHED = ".lanewise", "unfinished-"  # the folder may hold other files, which are left alone
_CHECKSUM_BYTES = 16
_LEAST_CHARGE = 1 << 16  # for an entry, which bounds their number as well
_ABANDONED_SECONDS = 3600
_NO_LINK_OR_WAIT = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)

_allowance = 0  # bytes that this process may write before it looks at the total again


def source_files() -> list[str]:
    """Relative to PACKAGE. A frozen application has them inside its executable."""
    paths = []
    for folder, children, names in os.walk(PACKAGE):
        children[:] = [child for child in children if child != "__pycache__"]
        paths += [os.path.join(folder, name)[len(PACKAGE) + 1 :] for name in names if name.endswith(".py")]
    return sorted(paths) or [sys.executable]


def _source_stamp() -> str:
    """Tells versions of the source apart as Python does for its bytecode: by place, size and time."""
    stamps = [PACKAGE, sys.platform, np.__version__]
    for path in source_files():
        status = os.stat(os.path.join(PACKAGE, path))
        stamps.append(f"{path} {status.st_size} {int(status.st_mtime)}")
    return xxhash.xxh3_128_hexdigest(ascii(stamps).encode())


SOURCE_STAMP = _source_stamp()  # taken on import, because an upgrade may replace the files later


def _checksum(name: str, *pieces: Any) -> bytes:
    digest = xxhash.xxh3_128(name.encode())
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def _is_private(status: os.stat_result) -> bool:
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def read(name: str, allocate: Callable[[int], Any] = bytearray) -> Any:
    """The contents, in a buffer from `allocate`, or None."""
    path = os.path.join(cache_folder(), name + _SUFFIX)
    with (
        ignoring(OSError),
        open(path, "rb", opener=lambda p, how: os.open(p, how | _NO_LINK_OR_WAIT)) as file,
    ):
        status = os.fstat(file.fileno())
        if _is_private(status) and _CHECKSUM_BYTES < status.st_size <= MOST_BYTES:
            checksum, contents = file.read(_CHECKSUM_BYTES), allocate(status.st_size - _CHECKSUM_BYTES)
            file.readinto(contents)
            if checksum == _checksum(name, contents):
                with ignoring(OSError):
                    os.utime(path)
                return contents
    return None


def write(name: str, *pieces: Any) -> None:
    """The contents are these contiguous buffers, end to end."""
    global _allowance
    folder, size = cache_folder(), sum([memoryview(piece).nbytes for piece in pieces])
    if size > MOST_BYTES // 2:
        return
    with ignoring(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _allowance -= max(size, _LEAST_CHARGE)
        if _allowance < 0:
            _allowance = MOST_BYTES // 64
            _trim(MOST_BYTES - _allowance - size)
        descriptor, unfinished = tempfile.mkstemp(_SUFFIX, _UNFINISHED, folder)
        try:
            with open(descriptor, "wb") as file:
                file.writelines([_checksum(name, *pieces), *pieces])
            os.replace(unfinished, folder / (name + _SUFFIX))
        except BaseException:
            os.unlink(unfinished)
            raise


def entries() -> dict[str, os.stat_result]:
    """By path, the most recently used first."""
    found = {}
    with ignoring(FileNotFoundError, NotADirectoryError), os.scandir(cache_folder()) as folder:
        for entry in folder:
            with ignoring(FileNotFoundError):  # another process has just removed it
                if entry.name.endswith(_SUFFIX) and entry.is_file(follow_symlinks=False):
                    found[entry.path] = entry.stat()
    return dict(sorted(found.items(), key=lambda item: -item[1].st_mtime))


def _trim(room: int) -> None:
    for path, status in entries().items():
        room -= max(status.st_size, _LEAST_CHARGE)
        unfinished = os.path.basename(path).startswith(_UNFINISHED)
        if room < 0 or (unfinished and time.time() - status.st_mtime > _ABANDONED_SECONDS):
            with ignoring(OSError):
                os.unlink(path)
