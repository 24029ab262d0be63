"""Names, shapes, counts, errors and results as text."""

import json
import math
from collections.abc import Sequence


def plain(text: object) -> str:
    """Names come from files, and must not be able to move the cursor."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join('?' if e is None else str(e) for e in shape)}]"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def json_text(document: object, indent: int | None = None) -> str:
    return json.dumps(_finite(document), indent=indent)


def _finite(value: object) -> object:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
