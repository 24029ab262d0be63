"""Everything that the commands print. Results go to standard output; notes and progress to standard error."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from lanewise.tools.text import json_text, plain, shape_text


def show(text: object = "", style: str = "") -> None:
    Console().print(Text(plain(text), style), soft_wrap=True)


def note(text: object, style: str = "dim") -> None:
    Console(stderr=True).print(Text(plain(text), style), soft_wrap=True)


def show_error(text: str) -> None:
    for line in f"error: {text}".splitlines():
        note(line, "red")


def show_table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose heading starts with `>` holds numbers, and is set to the right."""
    for line in _table_lines(head, rows):
        show(line)


def show_steps(head: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A table whose last column is too long for a terminal, and there goes under its row."""
    if not sys.stdout.isatty():
        show_table(head, rows)
        return
    lines = _table_lines(head[:-1], [row[:-1] for row in rows])
    for line, row in zip(lines, [head, *rows], strict=True):
        show(line)
        show(f"      {row[-1]}", "dim")


def _table_lines(head: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    columns = [Column(name.lstrip(">"), justify="right" if name[:1] == ">" else "left") for name in head]
    table = Table(*columns, box=None, pad_edge=False, show_header=bool(head[0]))
    for row in rows:
        table.add_row(*[Text(plain(cell)) for cell in row])
    text = StringIO()
    Console(file=text, width=1 << 20, color_system=None).print(table)  # so wide that nothing is cut
    return [line.rstrip() for line in text.getvalue().splitlines()]


def show_json(document: object) -> None:
    print(json_text(document, indent=1))


def progress(refresh: bool = True) -> Progress:
    """Bars that show only on a terminal and vanish at the end. Without `refresh`, no thread redraws them."""
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        auto_refresh=refresh,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )


def tensor_text(tensor: Mapping[str, Any]) -> str:
    """From the fields of a `TensorInfo`."""
    scale = f", scale {tensor['scale']:g}, zero at {tensor['zero_point']}" if tensor["scale"] else ""
    return f"{tensor['name']}  {tensor['dtype']} {shape_text(tensor['shape'])}{scale}"
