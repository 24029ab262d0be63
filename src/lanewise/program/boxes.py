"""`Boxes`: how a detector's outputs become rows of left, top, right, bottom, score and class."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Boxes:
    score: float | None = None
    overlap: float = 0.45
    head: str | None = None
