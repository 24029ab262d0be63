"""`Boxes`: how a detector's outputs become rows of left, top, right, bottom, score and class."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias, get_args

from lanewise.errors import InputError
from lanewise.program.preprocess import one_of

HeadName: TypeAlias = Literal["yolov5", "yolov8", "yolox", "yolox-decoded", "end-to-end", "ssd"]


@dataclass(frozen=True)
class Boxes:
    """Makes a detector give float32 rows of left, top, right, bottom, score and class, best first.

    They are in the frame's pixels if there is a `Preprocess`, and otherwise in those of the model's input.

    A box needs at least this `score`, and more than 0. None means 0.5 for an SSD, and 0.25 for the others.
    It is dropped if its intersection over union with a better one of its class, or `across_classes` with any
    better one, is above `overlap`. At most `limit` are kept.

    `head` says what the model's outputs are. It is needed only where the file does not prove that.
    """

    score: float | None = None
    overlap: float = 0.45
    _: KW_ONLY
    head: HeadName | None = None
    limit: int = 300
    across_classes: bool = False

    def __post_init__(self) -> None:
        """The fields become built-in values in one spelling, for the cache's key and for pickles."""
        if self.score is not None:
            object.__setattr__(self, "score", _fraction("score", self.score))
        object.__setattr__(self, "overlap", _fraction("overlap", self.overlap))
        if self.head is not None:
            object.__setattr__(self, "head", one_of("head", self.head, get_args(HeadName)))
        object.__setattr__(self, "limit", _limit(self.limit))
        if not isinstance(self.across_classes, bool):
            raise InputError(f"across_classes must be True or False, not {self.across_classes!r}")


def _fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def _limit(value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise InputError(f"limit must be a whole number of boxes, at least 1, not {value!r}")
    return int(value)
