"""Compiled code on disk. The cache is disposable: whatever is wrong with an entry costs a compile."""

import contextlib
import hashlib
import os
import tempfile

from lanewise.settings import cache_folder

_DIGEST_BYTES = 32


def _digest(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest()


def read(name: str) -> bytes | None:
    try:
        stored = (cache_folder() / name).read_bytes()
    except OSError:
        return None
    contents = stored[_DIGEST_BYTES:]
    return contents if stored[:_DIGEST_BYTES] == _digest(name, contents) else None


def write(name: str, contents: bytes) -> None:
    folder = cache_folder()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(_digest(name, contents) + contents)
        os.replace(file.name, folder / name)
