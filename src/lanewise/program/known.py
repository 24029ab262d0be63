"""What is known of a tensor between parts when a template is compiled for it."""

import math
from dataclasses import dataclass

from lanewise.graph.node import Array, DType
from lanewise.program.interface import DeclaredShape

MOST_DIMENSIONS = 8  # elements of a tensor that counts as small, such as a shape


@dataclass(frozen=True, eq=False)
class KnownTensor:
    shape: tuple[int, ...]
    dtype: DType
    fixed: tuple[bool, ...]  # for each extent, whether kernels may be specialised for it
    value: Array | None = None  # if a `Call` takes it by value
    is_constant: bool = False  # whether kernels may be specialised for its value too

    @classmethod
    def declared(cls, shape: tuple[int, ...], dtype: DType, declared: DeclaredShape) -> "KnownTensor":
        """An input of the model, whose extents are fixed where they are as the file declares them."""
        if declared is None or len(declared) != len(shape):
            return cls(shape, dtype, (False,) * len(shape))
        return cls(shape, dtype, tuple([a == b for a, b in zip(shape, declared, strict=True)]))

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_small(self) -> bool:
        return math.prod(self.shape) <= MOST_DIMENSIONS

    @property
    def holds_dimensions(self) -> bool:
        """Whether it is a few integers, such as a shape or a count."""
        return self.dtype.kind == "i" and self.dtype.itemsize >= 4 and self.is_small
