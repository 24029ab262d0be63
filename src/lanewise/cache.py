"""Compiled code and compiled models on disk. Whatever is wrong with an entry costs only a compile.

An entry is a label, a checksum and then its contents. Contents get executed, so only the user's own files are
read. The folder may hold other files with the same suffix, so a file is removed only if it proves to be ours.
"""

import hashlib
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from io import BufferedReader
from typing import Any

import numpy as np
import xxhash

from lanewise.errors import ignoring
from lanewise.settings import cache_folder

PACKAGE = os.path.dirname(os.path.abspath(__file__))
MOST_BYTES = 2 << 30
_SUFFIX, _UNFINISHED = ".lanewise", "unfinished-"
_MAGIC = b"lanewise cache entry\0"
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


def _label(name: str) -> bytes:
    return _MAGIC + os.fsencode(name) + b"\0"


def _digest(name: str) -> Any:
    return xxhash.xxh3_128(os.fsencode(name))


def _checksum(name: str, *pieces: Any) -> bytes:
    digest = _digest(name)
    for piece in pieces:
        digest.update(piece)
    return bytes(digest.digest())


def _is_private(status: os.stat_result) -> bool:
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def read(name: str, allocate: Callable[[int], Any] = bytearray) -> Any:
    """The contents, in a buffer from `allocate`, or None."""
    if (folder := cache_folder()) is None:
        return None
    path, label = os.path.join(folder, name + _SUFFIX), _label(name)
    with ignoring(OSError), _opened(path) as file:
        status = os.fstat(file.fileno())
        size = status.st_size - len(label) - _CHECKSUM_BYTES
        if _is_private(status) and 0 < size <= MOST_BYTES and file.read(len(label)) == label:
            checksum, contents = file.read(_CHECKSUM_BYTES), allocate(size)
            file.readinto(contents)
            if checksum == _checksum(name, contents):
                with ignoring(OSError):
                    os.utime(path)
                return contents
    return None


def _opened(path: str) -> BufferedReader:
    return open(path, "rb", opener=lambda p, how: os.open(p, how | _NO_LINK_OR_WAIT))


def write(name: str, *pieces: Any) -> None:
    """The contents are these contiguous buffers, end to end."""
    global _allowance
    folder, size = cache_folder(), sum([memoryview(piece).nbytes for piece in pieces])
    if folder is None or size > MOST_BYTES // 2:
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
                file.writelines([_label(name), _checksum(name, *pieces), *pieces])
            os.replace(unfinished, folder / (name + _SUFFIX))
        except BaseException:
            with ignoring(OSError):  # Ctrl-C may have struck just after the renaming
                os.unlink(unfinished)
            raise


def entries() -> dict[str, os.stat_result]:
    """The files that this release or an earlier one wrote, by path."""
    return {path: status for path, status in _candidates().items() if _is_ours(path, status)}


def _candidates() -> dict[str, os.stat_result]:
    """The files with our suffix by path, the least recently used first."""
    if (folder := cache_folder()) is None:
        return {}
    found = {}
    with ignoring(FileNotFoundError, NotADirectoryError), os.scandir(folder) as listing:
        for entry in listing:
            with ignoring(FileNotFoundError):  # another process has just removed it
                if entry.name.endswith(_SUFFIX) and entry.is_file(follow_symlinks=False):
                    found[entry.path] = entry.stat()
    return dict(sorted(found.items(), key=lambda item: item[1].st_mtime))


def _is_ours(path: str, status: os.stat_result) -> bool:
    name = os.path.basename(path).removesuffix(_SUFFIX)
    with ignoring(OSError), _opened(path) as file:
        start = file.read(len(_label(name)))
        if start.startswith(_MAGIC):
            return start == _label(name) or name.startswith(_UNFINISHED)
        if _is_abandoned(path, status):
            # It is empty, or an earlier release began it. Those wrote no label, and a part of the contents
            # has no checksum, so it must have both the name and the permissions that mkstemp gives.
            is_temporary = re.fullmatch(_UNFINISHED + "[a-z0-9_]{8}", name) and not status.st_mode & 0o177
            return not start or bool(is_temporary)
        if _CHECKSUM_BYTES < status.st_size <= MOST_BYTES:  # an earlier release's entry has no label
            file.seek(0)
            checksum = file.read(_CHECKSUM_BYTES)
            return checksum == bytes(hashlib.file_digest(file, lambda: _digest(name)).digest())
    return False


def _is_abandoned(path: str, status: os.stat_result) -> bool:
    is_unfinished = os.path.basename(path).startswith(_UNFINISHED)
    return is_unfinished and time.time() - status.st_mtime > _ABANDONED_SECONDS


def _trim(room: int) -> None:
    """Opens only the files whose turn it is, because there may be thousands."""
    candidates = _candidates()
    excess = sum([max(status.st_size, _LEAST_CHARGE) for status in candidates.values()]) - room
    for path, status in candidates.items():
        if excess > 0 or _is_abandoned(path, status):
            excess -= max(status.st_size, _LEAST_CHARGE)
            if _is_ours(path, status):
                with ignoring(OSError):
                    os.unlink(path)
