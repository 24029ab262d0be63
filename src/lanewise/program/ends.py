"""What is compiled into a model before its input and after its outputs."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from lanewise.errors import InputError
from lanewise.program.boxes import Boxes
from lanewise.program.preprocess import Preprocess

# Inputs of a program with a `Preprocess`. The frame is the first, and stands in for the model's picture.
# The other is the last that is required, and callers never see it: an int32 of rank 0, with the bytes from
# the start of one of the frame's rows to the next. Whoever feeds it must have checked that those rows exist.
FRAME, ROW_BYTES = "\0frame", "\0row bytes"


@dataclass(frozen=True)
class Ends:
    """As asked for, or in an `Interface` as compiled, with nothing left to a default."""

    preprocess: Preprocess | None = None
    postprocess: Boxes | None = None
    _: KW_ONLY
    configs: tuple[tuple[str, str], ...] = ()  # the name and text of each that lies beside the model
    stated_by: str = ""  # where the mean and std came from, unless the user gave them
    # For `lanewise run`, which serves any model: it has defaults where `load` has none, wants boxes only of a
    # detector, and keeps the model's own outputs before them. Unless it names the head, the boxes have no
    # columns on a call whose shapes or values turn out not to be a detector's.
    is_for_run: bool = False
    checks_values: bool = False  # nothing proves the head, so each call's values decide
    question: str = ""  # for `run` to print, where there may be boxes that it could not take
    keeps_bytes: bool = False  # an integer input gets the pixels as they are, whatever its scale
    picks_resizing: bool = False  # for `run`: the model decides `antialias`

    def __post_init__(self) -> None:
        for name, kind in (("preprocess", Preprocess), ("postprocess", Boxes)):
            if not isinstance(given := getattr(self, name), kind | None):
                raise InputError(f"{name} must be a lanewise.{kind.__name__}, not {type(given).__name__}")

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        """From the fields of `asdict` that are not empty. A pickle holds those, so their names must stay."""
        kinds = {"preprocess": Preprocess, "postprocess": Boxes}
        return cls(
            **{name: kinds[name](**value) if name in kinds else value for name, value in fields.items()}
        )


NO_ENDS = Ends()
