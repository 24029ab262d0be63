"""Names, shapes and counts as text for a person."""

from collections.abc import Sequence


def plain(text: object) -> str:
    """Names come from files, and must not be able to move the cursor."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join('?' if e is None else str(e) for e in shape)}]"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
