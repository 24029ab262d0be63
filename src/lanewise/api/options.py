"""The arguments of `load`."""

from dataclasses import dataclass
from typing import Literal

from lanewise.api.state import check_state
from lanewise.errors import InputError
from lanewise.graph.limits import Limits
from lanewise.program.ends import NO_ENDS, Ends
from lanewise.program.interface import DeclaredShapes
from lanewise.targets import Precision


@dataclass(frozen=True)
class LoadOptions:
    """A pickle holds them by name, so a new one needs a default."""

    threads: int | None
    fallback: Literal["warn", "error"]
    limits: Limits
    precision: Precision | None = None
    signature: str | None = None
    shapes: DeclaredShapes | None = None
    state: Literal["reset"] | None = None
    # For `lanewise.litert`: a variable that other signatures or the caller can reach is always state.
    exposes_variables: bool = False
    ends: Ends = NO_ENDS

    def __post_init__(self) -> None:
        if not isinstance(self.limits, Limits):
            raise InputError(f"limits must be a lanewise.Limits, not {type(self.limits).__name__}")
        if not isinstance(self.signature, str | None):
            raise InputError(f"signature must be a str, not {type(self.signature).__name__}")
        check_state(self.state)
