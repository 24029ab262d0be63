"""Quantisation, and products of integers. A quantised value q stands for `(q - zero) * scale`."""

from dataclasses import dataclass

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, INT32, UINT8, Array, DType, Node, Operator
from lanewise.graph.operators.arithmetic import MatMul
from lanewise.graph.operators.movement import broadcast_shapes
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.shapes.sizes import Dim, Shape, ceil_div


@dataclass(frozen=True)
class Conversion(Operator):
    """Inputs: a tensor, then a scale and a zero point that broadcast over it. The result is float32."""

    file_type: DType  # of the quantised values. It bounds them, in whatever type they are held.

    def shape(self, *inputs: Node) -> Shape:
        return broadcast_shapes(*[x.shape for x in inputs])

    def dtype(self, *inputs: Node) -> DType:
        return FLOAT


@dataclass(frozen=True)
class Quantise(Conversion):
    """Ties round to even, and NaN gives the lowest value."""

    divides: bool  # otherwise it multiplies by the reciprocal, and a near tie may round the other way

    def evaluate(self, *inputs: Array) -> Array:
        x, scale, zero = (array.astype(FLOAT, copy=False) for array in inputs)
        with np.errstate(all="ignore"):
            rounded = np.rint(x / scale if self.divides else x * (1 / scale)) + zero
        return np.asarray(
            np.minimum(np.fmax(rounded, np.iinfo(self.file_type).min), np.iinfo(self.file_type).max), FLOAT
        )


@dataclass(frozen=True)
class Dequantise(Conversion):
    centred_on: float | None = None  # the zero point that was taken off the values when they were stored
    allows_rounding: bool = False  # the file lets a product with these weights quantise its other factor

    def evaluate(self, *inputs: Array) -> Array:
        quantised, scale, zero = (array.astype(FLOAT, copy=False) for array in inputs)
        with np.errstate(all="ignore"):
            return np.asarray((quantised - zero) * scale)


@dataclass(frozen=True)
class Unpack(Operator):
    """Each byte of a constant's last axis as the values that it holds, lowest bits first."""

    bits: int
    element: DType  # int8 or uint8

    def shape(self, *inputs: Node) -> Shape:
        (x,) = inputs
        if not (x.is_constant and x.rank and x.dtype == UINT8):
            raise ModelError(f"expected a constant of packed bytes, found {x.dtype} {x.shape}")
        return *x.shape[:-1], x.shape[-1] * (8 // self.bits)

    def dtype(self, *inputs: Node) -> DType:
        return self.element

    def evaluate(self, *inputs: Array) -> Array:
        (packed,), rest = inputs, 8 - self.bits
        values = np.empty((*packed.shape[:-1], packed.shape[-1] * (8 // self.bits)), self.element)
        for position, shift in enumerate(range(rest, -1, -self.bits)):
            values[..., position :: 8 // self.bits] = (packed << shift).view(self.element) >> rest
        return values


@dataclass(frozen=True)
class FoldRows(Operator):
    """A constant's rows, each padded to `width` and cut into the parts that share bytes, lowest first."""

    bits: int
    lowest: int
    width: int

    def shape(self, *inputs: Node) -> Shape:
        return inputs[0].shape[0], ceil_div(self.width * self.bits, 8)

    def dtype(self, *inputs: Node) -> DType:
        return UINT8

    def evaluate(self, *inputs: Array) -> Array:
        (values,), length = inputs, ceil_div(self.width * self.bits, 8)
        folded = np.zeros((len(values), length), UINT8)
        for position, start in enumerate(range(0, values.shape[1], length)):
            part = unsigned(values[:, start : start + length], self.lowest)
            folded[:, : part.shape[1]] |= part << position * self.bits
        return folded


@dataclass(frozen=True)
class Integer(Operator):
    """A product of 8-bit values less their zero points, as exact int32 sums. They may be held in any type.

    A convolution takes the input, int16 weights, an int32 bias, and the input's zero point as one float.
    A matrix product takes two int16 tensors with no zero points, whose sums are known to fit.
    """

    product: Conv | ConvTranspose | MatMul

    @property
    def core(self) -> Conv | ConvTranspose | MatMul:
        return self.product

    def shape(self, *inputs: Node) -> Shape:
        return self.product.shape(*[Node(x.op, x.inputs, x.shape, FLOAT, x.origin) for x in inputs[:3]])

    def dtype(self, *inputs: Node) -> DType:
        return INT32

    def effort(self, node: Node) -> Dim:
        return self.product.effort(node)

    def evaluate(self, *inputs: Array) -> Array:
        x, *factors = (array.astype(np.float64) for array in inputs)  # which holds every such sum exactly
        if not isinstance(self.product, MatMul):
            x = x - factors.pop()
        return self.product.sums(x, *factors).astype(np.int64).astype(INT32)


def largest_total(filters: Array) -> int:
    """The largest sum of the magnitudes of a filter's weights. No 8-bit sum is above 255 times that."""
    return int(np.abs(filters.reshape(len(filters), -1)).sum(axis=1, dtype=np.int64).max())


def unsigned(stored: Array, lowest: int) -> Array:
    """Values from `lowest` upwards, counted from zero."""
    return np.asarray(stored.view(UINT8) + np.uint8(-lowest))
