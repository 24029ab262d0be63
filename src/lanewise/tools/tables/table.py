"""A file of rows that only grows, so whatever kills its writer leaves at worst a torn end."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from lanewise.errors import InputError, refusing
from lanewise.exporting.destinations import Destinations
from lanewise.tools.files.samples import SampleFiles
from lanewise.tools.running.answers import Answer
from lanewise.tools.tables.formats import ForeignLineError, TableFormat
from lanewise.tools.tables.keys import Key, Stamp, identity

TABLE_SUFFIXES = (".csv", ".jsonl")
_AFRESH = "write elsewhere, or start afresh with --force in place of --resume"


class Table:
    def __init__(self, path: Path, file: BinaryIO, format: TableFormat, stamp: Stamp) -> None:
        self._path, self._file, self._format, self._stamp = path, file, format, stamp
        self._kept: int | None = 0  # bytes. The rest goes only once there is a row to take its place.
        self.samples = self.failures = 0

    def resume(self, samples: Sequence[SampleFiles]) -> list[SampleFiles]:
        """Keeps the rows that are there, and gives the samples that have none."""
        done, some_name = Counter[str](), ""
        self._file.seek(0)
        try:
            for entry in self._format.entries(self._file):
                if entry.key.stamp != self._stamp:
                    difference = self._stamp.difference(entry.key.stamp)
                    raise InputError(f"{self._path} was made with {difference}; use the same, {_AFRESH}")
                done[entry.key.sample] += 1
                self._kept, some_name = entry.end, entry.name
                self._count(entry.has_failed)
        except ForeignLineError as error:
            raise InputError(
                f"cannot resume {self._path}: line {error} is not as `lanewise run` writes it. "
                f"If it is another's file, or a spreadsheet or an editor has saved it again, {_AFRESH}"
            ) from None
        left = []
        for sample in samples:
            if done[name := identity(sample)]:
                done[name] -= 1
            else:
                left.append(sample)
        if self.samples and len(left) == len(samples):
            raise InputError(
                f"{self._path} has rows only for other files, such as {some_name}, or their folder "
                f"has moved; give those inputs too, {_AFRESH}"
            )
        return left

    def add(self, sample: SampleFiles, answer: Answer) -> None:
        rows = self._format.rows(answer, Key(self._stamp, identity(sample)))
        self._write(self._format.header + rows if self._kept == 0 else rows)
        self._count("error" in answer)

    def finish(self) -> None:
        """Drops a torn end, if no row has taken its place."""
        self._write(b"")

    def _write(self, contents: bytes) -> None:
        with refusing(f"cannot write {self._path}", OSError, raising=InputError):
            if self._kept is not None:
                self._file.truncate(self._kept)
                self._kept = None
            self._file.write(contents)
            self._file.flush()

    def _count(self, has_failed: bool) -> None:
        self.samples, self.failures = self.samples + 1, self.failures + has_failed


@contextmanager
def open_table(
    path: Path, format: TableFormat, stamp: Stamp, inputs: Iterable[Path], may_exist: bool
) -> Iterator[Table]:
    Destinations([path], inputs, named=True)  # which refuses an input, and what is read-only
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: a table must be an ordinary file")
    with refusing(f"cannot write {path}", OSError, raising=InputError):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
    try:
        _lock(file, path)
        if file.seek(0, os.SEEK_END) and not may_exist:
            raise InputError(f"{path} exists; go on with it with --resume, or replace it with --force")
        yield Table(path, file, format, stamp)
    finally:
        with refusing(f"cannot write {path}", OSError, raising=InputError):
            file.close()  # tries again to write what did not fit


def _lock(file: BinaryIO, path: Path) -> None:
    """The system releases it however the process ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(file.fileno(), 1 << 40, os.SEEK_SET)  # past any row, as a locked byte cannot be read
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise InputError(f"another run is writing {path}; wait for it, or write elsewhere") from None
