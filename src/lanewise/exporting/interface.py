"""What the object, the header and the sample program have to agree on."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from itertools import accumulate

from lanewise.graph.node import Array, DType
from lanewise.program.boxes import Boxes
from lanewise.program.interface import Ranges
from lanewise.program.preprocess import Preprocess
from lanewise.targets import WEB, Target

ERROR_CPU, ERROR_ARGUMENT, ERROR_INPUT, ERROR_TRIPS, ERROR_SHAPE = range(1, 6)
STATE_ALIGNMENT = 8


class CTensorField(IntEnum):
    """The words of a NAME_tensor. If the model takes a frame, its `row_bytes` follows the dims."""

    DATA = 0
    BYTES = auto()
    RANK = auto()
    DIMS = auto()


def state_offsets(state: Sequence[Array]) -> list[int]:
    """Of each variable, and last of the end."""
    return list(accumulate([array.nbytes + -array.nbytes % STATE_ALIGNMENT for array in state], initial=0))


@dataclass(frozen=True)
class CArray:
    name: str
    shape: tuple[int | None, ...] | None  # None for what may vary
    dtype: DType
    scale: float | None
    zero_point: int | None
    most_bytes: int
    ranges: Ranges = ()  # of an input

    @property
    def is_fixed(self) -> bool:
        return self.shape is not None and None not in self.shape


@dataclass(frozen=True)
class CInterface:
    name: str
    target: Target
    os: str
    threads: int
    most_trips: int
    inputs: tuple[CArray, ...]  # that the caller gives
    outputs: tuple[CArray, ...]
    most_rank: int
    state: Sequence[Array]  # as it starts
    draws: bool  # whether the last of those is the random generator, and not a variable
    preprocess: Preprocess | None  # with it, the first input is a frame
    postprocess: Boxes | None  # with it, the last output is the boxes

    @property
    def is_shaped(self) -> bool:
        """Whether its functions take shapes and a state, or bare pointers."""
        is_fixed = all(tensor.is_fixed for tensor in self.inputs + self.outputs)
        return bool(self.state or self.preprocess or self.postprocess) or not is_fixed or self.os == WEB

    @property
    def variables(self) -> Sequence[Array]:
        return self.state[: len(self.state) - self.draws]

    @property
    def suffix(self) -> str:
        """Of `run` and `prepare`, so that a program built for the other kind fails to link."""
        return "_shaped" if self.is_shaped else ""

    @property
    def state_offsets(self) -> list[int]:
        return state_offsets(self.state)

    @property
    def tensor_words(self) -> int:
        return CTensorField.DIMS + self.most_rank + bool(self.preprocess)
