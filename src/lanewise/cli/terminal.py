"""Everything that the commands print. Results go to standard output; notes and progress to standard error."""

import json
import math
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table


def _console(stderr: bool = False) -> Console:
    # A pipe has no width, and nothing that goes into one may be cut or folded.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def plain(text: object) -> str:
    """Names come from files, and must not be able to move the cursor."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def show(text: object = "", style: str | None = None) -> None:
    _console().print(plain(text), style=style, soft_wrap=True)


def note(text: object, style: str = "dim") -> None:
    _console(stderr=True).print(plain(text), style=style, soft_wrap=True)


def reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def show_error(text: str) -> None:
    for line in f"error: {text}".splitlines():
        note(line, "red")


def show_table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose heading starts with `>` holds numbers, and is set to the right."""
    columns = [
        Column(name[1:], justify="right", no_wrap=True) if name[:1] == ">" else Column(name, overflow="fold")
        for name in head
    ]
    table = Table(*columns, box=None, header_style="", pad_edge=False, show_header=bool(head[0]))
    for row in rows:
        table.add_row(*map(plain, row))
    console = _console()
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def show_json(document: object) -> None:
    print(json.dumps(_finite(document), indent=1))


def _finite(value: object) -> object:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def progress(refresh: bool = True) -> Progress:
    """Bars that show only on a terminal and vanish at the end. Without `refresh`, no thread redraws them."""
    console = _console(stderr=True)
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        auto_refresh=refresh,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join('?' if e is None else str(e) for e in shape)}]"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
