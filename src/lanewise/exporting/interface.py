"""What the object, the header and the sample program have to agree on."""

import math
from dataclasses import dataclass

from lanewise.graph.node import DType
from lanewise.shapes.sizes import FixedShape
from lanewise.targets import Target

ERROR_CPU, ERROR_ARGUMENT, ERROR_INPUT, ERROR_TRIPS = 1, 2, 3, 4
FUNCTIONS = ("run", "prepare", "work")


@dataclass(frozen=True)
class CArray:
    name: str
    shape: FixedShape
    dtype: DType
    scale: float | None
    zero_point: int | None

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class CInterface:
    name: str
    target: Target
    os: str
    threads: int
    most_trips: int
    inputs: tuple[CArray, ...]
    outputs: tuple[CArray, ...]
