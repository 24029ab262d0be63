"""Weights that stay in a few bits, and are dequantised into scratch by the first tile that meets them.

After its header, such a panel is a list of records. A record is [scales][zero points][fields], for a run of
input channels that share those parameters, or for one block of the input if that is longer. Each row has an
element for every output channel. An element of the fields holds several input channels, lowest bits first.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lanewise.codegen.values import Flag, Index, Pointer, Vector, element_type
from lanewise.graph.node import FLOAT, INT32, DType
from lanewise.kernels.kernel import KernelBuilder
from lanewise.targets import CACHE_LINE

DEQUANTISING_CYCLES = 2  # for a vector of weights
_WHOLE = 2.0**23  # from here on, the low bits of a float count in ones
_WHOLE_BITS = int(np.float32(_WHOLE).view(INT32))
_FETCHED_AHEAD = 2048  # bytes

# An input channel's weights less their zero points, and their scales.
WeightFactors = Callable[[int], tuple[Vector, Vector]]


class WeightStorage(NamedTuple):
    """Values and zero points are unsigned."""

    bits: int
    block: int  # input channels in a block of the input
    group: int  # input channels that share a scale; 0 for all. It divides the block, or the block divides it.
    zero: DType | None  # None if every zero point is the middle value

    @property
    def field(self) -> DType:
        return np.dtype(f"u{math.gcd(self.block * self.bits, 32) // 8}")

    @property
    def groups_in_record(self) -> int:
        return max(self.block // self.group, 1) if self.group else 1

    @property
    def blocks_in_record(self) -> int:
        """0 for all."""
        return self.group and max(self.group // self.block, 1)

    @property
    def block_bytes(self) -> int:
        """Like the next, for one output channel."""
        return self.block * self.bits // 8

    @property
    def parameter_bytes(self) -> int:
        return self.groups_in_record * (FLOAT.itemsize + (self.zero.itemsize if self.zero else 0))


class Dequantiser(NamedTuple):
    """Gives one tile the weights of a panel, in the form that its product takes."""

    k: KernelBuilder
    storage: WeightStorage
    as_bundles: Callable[[WeightFactors, int], Iterator[Vector]]  # see `Format.dequantised`
    records: Pointer
    vectors: int  # in the panel
    scratch: Pointer
    first_block: Index  # of this pass
    is_first_tile: Flag
    is_only_tile: Flag  # it then uses the same few lines of scratch for every block

    def weights(self, block: Index) -> Pointer:
        k, size = self.k, self.storage.block * self.vectors * self.k.lanes
        place = self.scratch + (block - self.first_block) * k.select(self.is_only_tile, 0, size)
        with k.when(self.is_first_tile):
            self._dequantise(block, place)
        return place

    def _dequantise(self, block: Index, place: Pointer) -> None:
        k, storage, width = self.k, self.storage, self.vectors * self.k.lanes
        record: Index = 0
        first: Index = 0
        if count := storage.blocks_in_record:
            record = block // count
            first = record * (storage.parameter_bytes + count * storage.block_bytes)
        parameters = self.records + first * width
        fields = self.records + ((record + 1) * storage.parameter_bytes + block * storage.block_bytes) * width
        for offset in range(0, (storage.block_bytes + storage.parameter_bytes // 2) * width, CACHE_LINE):
            k.prefetch(fields + (_FETCHED_AHEAD + offset))
        for column in k.range(0, width, k.lanes):
            bundles = self.as_bundles(self._factors(parameters, fields, column), storage.block)
            for row, weights in enumerate(bundles):
                k.store(weights, place.to(element_type(FLOAT)) + column + row * width)

    def _factors(self, parameters: Pointer, fields: Pointer, column: Index) -> WeightFactors:
        k, storage, width = self.k, self.storage, self.vectors * self.k.lanes
        zeros = parameters + storage.groups_in_record * width * FLOAT.itemsize

        def load(rows: Pointer, row: int, dtype: DType) -> Vector:
            return k.load_constant(rows.to(element_type(dtype)) + column + row * width, dtype=dtype)

        def factors(channel: int) -> tuple[Vector, Vector]:
            row, shift = divmod(channel * storage.bits, 8 * storage.field.itemsize)
            field = load(fields, row, storage.field).converted(np.dtype(np.uint32))
            raised = _raised((field >> shift) & (1 << storage.bits) - 1)
            group = channel * storage.groups_in_record // storage.block
            if storage.zero is None:
                centred = raised - (_WHOLE + (1 << storage.bits - 1))
            elif storage.zero == FLOAT:
                centred = raised - _WHOLE - load(zeros, group, FLOAT)
            else:
                centred = raised - _raised(load(zeros, group, storage.zero).converted(INT32))
            return centred, load(parameters, group, FLOAT)

        return factors


def _raised(values: Vector) -> Vector:
    """Small unsigned integers as floats, plus `_WHOLE`. With AVX-512, this and a mask are one instruction."""
    return (values | _WHOLE_BITS).bitcast(FLOAT)
