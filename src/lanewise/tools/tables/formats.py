"""What a table asks of its format."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, Protocol

from lanewise.tools.running.answers import Answer
from lanewise.tools.tables.keys import Key


class SampleRows(NamedTuple):
    """All the rows of one sample."""

    key: Key
    name: str
    has_failed: bool
    end: int  # of its last row, in bytes


class ForeignLineError(Exception):
    """It has the number of a line that `run` did not write as it stands."""


class TableFormat(Protocol):
    header: bytes

    def rows(self, answer: Answer, key: Key) -> bytes: ...

    def entries(self, file: BinaryIO) -> Iterator[SampleRows]:
        """Those that are whole. What follows the last may be only the start of another."""
