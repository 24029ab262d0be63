"""A table with one JSON object a line, for each sample."""

import json
from collections.abc import Iterator
from typing import BinaryIO

from lanewise.errors import ignoring
from lanewise.tools.running.answers import Answer
from lanewise.tools.tables.formats import ForeignLineError, SampleRows
from lanewise.tools.tables.keys import Key
from lanewise.tools.text import json_text

_START = b'{"key": "'
_SOME_KEY = b"00000000-000000-000000-0000000000000000"


class JsonLines:
    header = b""

    def rows(self, answer: Answer, key: Key) -> bytes:
        is_summed_up = "top" in answer or "boxes" in answer
        fields = {name: value for name, value in answer.items() if not (name == "outputs" and is_summed_up)}
        return f"{json_text({'key': str(key)} | fields)}\n".encode()

    def entries(self, file: BinaryIO) -> Iterator[SampleRows]:
        for number, line in enumerate(file, 1):
            if line.endswith(b"\n") and (entry := _entry(line, file.tell())):
                yield entry
            elif line.strip() and not _is_torn(line):
                raise ForeignLineError(number)


def _entry(line: bytes, end: int) -> SampleRows | None:
    with ignoring(ValueError, KeyError, TypeError, RecursionError):
        row = json.loads(line)
        return SampleRows(Key.parsed(row["key"]), row["input"], "error" in row, end)
    return None


def _is_torn(line: bytes) -> bool:
    """Whether it starts as ours do, as far as it goes, and has no end of any kind."""
    if b"\n" in line or b"\r" in line:
        return False
    usual = _START + _SOME_KEY
    start = line[: len(usual)] + usual[len(line) :]
    with ignoring(ValueError):
        return start.startswith(_START) and bool(Key.parsed(start.removeprefix(_START).decode()))
    return False
