"""A CSV table with a row for each class, box or output, which a spreadsheet opens as it was meant."""

import codecs
import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from typing import Any, BinaryIO

import numpy as np

from lanewise.tools.running.answers import Answer
from lanewise.tools.tables.formats import ForeignLineError, SampleRows
from lanewise.tools.tables.keys import Key
from lanewise.tools.text import shape_text

CLASS_COLUMNS = ("class", "label", "score")
BOX_COLUMNS = (*CLASS_COLUMNS, "left", "top", "right", "bottom")
OUTPUT_COLUMNS = ("output", "dtype", "shape", "min", "max", "argmax", "values")
_FIRST, _LAST = ("input", "rank", "count"), ("error", "key")
_LONGEST_CELL = 32767  # characters, in Excel

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec|january|february|march|april|june|july|august"
_NUMBER_WORDS = f"e|t|z|am?|pm?|{_MONTHS}|september|october|november|december"
# What a spreadsheet would take for a formula, a truth value, a number, a date or a time.
_NOT_TEXT = re.compile(
    rf"[\s'=+\-@#\uff1d\uff0b\uff0d\uff20].*|true|false|(?=.*\d)(?:[\W\d_]|(?:{_NUMBER_WORDS})(?![^\W\d_]))*",
    re.IGNORECASE | re.DOTALL,
)


class CsvRows:
    """Text is always quoted, so a file that a spreadsheet has saved again differs from its first line on."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = [*_FIRST, *columns, *_LAST]
        self.header = codecs.BOM_UTF8 + _encoded([self._columns])  # without the mark, Excel misreads UTF-8

    def rows(self, answer: Answer, key: Key) -> bytes:
        """A sample with nothing to list still gets one."""
        items, error = list(_items(answer)), answer.get("error", "")
        if items and not items[0].keys() <= set(self._columns):  # as for a batch of arrays
            items, error = [], "outputs of these shapes give no boxes"
        shared = {"input": _as_path(answer["input"]), "count": len(items), "key": str(key)}
        ranked = [{"rank": rank} | item for rank, item in enumerate(items, 1)]
        rows = [shared | row for row in ranked or [{"error": _as_text(error)}]]
        return _encoded([[row.get(column, "") for column in self._columns] for row in rows])

    def entries(self, file: BinaryIO) -> Iterator[SampleRows]:
        header = file.readline()
        if not header.endswith(b"\n") and self.header.startswith(header):
            return
        start, end = _encoded([_FIRST]).rstrip(), _encoded([_LAST])
        if not (header.startswith(codecs.BOM_UTF8 + start) and header.endswith(end)):
            raise ForeignLineError(1)
        group: list[Key] = []  # a key for each row of the sample that is being read
        for number, record in _records(file):
            try:
                cells = next(csv.reader(StringIO(record.decode(), newline=""), strict=True))
                key, rank, count = Key.parsed(cells[-1]), int(cells[1] or 0), int(cells[2])
            except (ValueError, IndexError, csv.Error):
                raise ForeignLineError(number) from None
            group.append(key)
            if key != group[0] or rank != min(len(group), count) or len(cells) != header.count(b",") + 1:
                raise ForeignLineError(number)
            if rank == count:
                yield SampleRows(key, cells[0], bool(cells[-2]), file.tell())
                group = []
                if header != self.header:  # only now, as the key may give the better reason
                    raise ForeignLineError(1)


def _records(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """The whole ones, with their line numbers. A line ends one only outside quotes."""
    record, first = b"", 2
    for number, line in enumerate(file, 2):
        if not (record or line.strip()):  # as deleting a row may leave
            first = number + 1
            continue
        record += line
        # Every row ends with a key, so an open quote must not hide one.
        is_whole = line.endswith(b"\n") and record.count(b'"') % 2 == 0
        if not record.startswith(b'"') or (not is_whole and re.search(rb'-[0-9a-f]{16}"\r\n', line)):
            raise ForeignLineError(first)
        if is_whole:
            yield first, record
            record, first = b"", number + 1


def _encoded(rows: Iterable[Sequence[Any]]) -> bytes:
    csv.writer(text := StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")  # for a name that is not UTF-8


def _items(answer: Answer) -> Iterator[dict[str, Any]]:
    if "boxes" not in answer and "top" not in answer:
        yield from [_output(name, summary) for name, summary in answer.get("outputs", {}).items()]
    for found in answer.get("boxes") or answer.get("top", ()):
        numbers = map(_number, [found["score"], *found.get("box", ())])
        yield dict(zip(BOX_COLUMNS, [found["index"], _as_text(found["label"]), *numbers], strict=False))


def _output(name: str, summary: Answer) -> dict[str, Any]:
    cells = {"output": _as_text(name), "dtype": summary["dtype"], "shape": shape_text(summary["shape"])}
    cells |= {column: _number(summary[column]) for column in ("min", "max", "argmax") if column in summary}
    if "values" in summary:
        values = json.dumps(list(map(_shortest, np.ravel(summary["values"]).tolist())), separators=(",", ":"))
        cells["values"] = values if len(values) <= _LONGEST_CELL else ""
    return cells


def _number(value: float) -> float | str:
    return _shortest(value) if math.isfinite(value) else _as_text(str(value))


def _shortest(value: Any) -> Any:
    """A float32 needs only the digits that tell it from its neighbours."""
    if isinstance(value, float) and abs(value) < 2.0**127 and float(narrow := np.float32(value)) == value:
        return float(str(narrow))
    return value


def _as_text(text: str) -> str:
    return (f"'{text}" if _NOT_TEXT.fullmatch(text) else text)[:_LONGEST_CELL]


def _as_path(name: str) -> str:
    """It still names the same file."""
    is_anchored = re.match(r"\.{0,2}[/\\]", name)
    return f"./{name}" if _NOT_TEXT.fullmatch(name) and not is_anchored else name
