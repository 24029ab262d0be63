"""The parameters of a quantised tensor, and the conversions between it and its real values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.expression import X, Y, call
from lanewise.graph.node import FLOAT, INT8, INT32, UINT8, Array, DType, Node, constant
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Pad, Reshape, Slice
from lanewise.graph.operators.quantised import Dequantise, Quantise, Unpack
from lanewise.graph.operators.spatial import Pool, Resample
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.compositions.shaping import axis_of
from lanewise.shapes.sizes import Dim, FixedShape, Shape, ceil_div, fixed

_CAST = Map(X)


@dataclass(frozen=True)
class QuantParams:
    """A quantised value q stands for `(q - zero) * scale`.

    The scale and zero point are nodes rather than literals, so that layers can share generated code.
    """

    scale: Node
    zero: Node
    dtype: DType
    allows_rounding: bool = False  # see `Dequantise`

    def along(self, axis: int, shape: Shape) -> "QuantParams":
        """Per-channel parameters, reshaped to broadcast along `axis` of a tensor of this shape."""

        def spread(values: Node) -> Node:
            if values.shape in ((), (1,)):
                return Reshape(())(values) if values.shape else values
            position = axis_of(axis, len(shape))
            if values.shape != (shape[position],):
                raise ModelError(f"scales of shape {values.shape} do not fit axis {axis} of shape {shape}")
            return Reshape((*values.shape, *[1] * (len(shape) - position - 1)))(values)

        return QuantParams(spread(self.scale), spread(self.zero), self.dtype)

    def in_blocks(
        self, x: Node, block: Sequence[int], convert: Callable[["QuantParams", Node], Node]
    ) -> Node:
        """`x`, converted with parameters that have an element for each block. The last may be cut short.

        Each such axis is split in two for that, so the parameters are never repeated.
        """
        counts = tuple(map(ceil_div, x.shape, block))
        sizes = [x.shape[axis] if fixed(count) == 1 else block[axis] for axis, count in enumerate(counts)]
        splits = [fixed(size) != 1 and fixed(count) != 1 for size, count in zip(sizes, counts, strict=True)]

        def split(outer: Shape, inner: Sequence[Dim]) -> Reshape:
            axes = [
                (a, b) if is_split else (a * b,) for a, b, is_split in zip(outer, inner, splits, strict=True)
            ]
            return Reshape(tuple(chain.from_iterable(axes)))

        def spread(values: Node) -> Node:
            if values.shape in ((), (1,)) and values.shape != counts:
                return Reshape(())(values)
            if values.shape != counts:
                raise ModelError(
                    f"shape {x.shape} in blocks of {tuple(block)} needs scales and zero points "
                    f"of shape {counts}, not {values.shape}"
                )
            return split(counts, [1] * x.rank)(values)

        spare = tuple([(0, count * size - n) for count, size, n in zip(counts, sizes, x.shape, strict=True)])
        cut_short = [axis for axis, (_, after) in enumerate(spare) if splits[axis] and fixed(after) != 0]
        whole = Pad(spare)(x) if cut_short else x
        params = replace(self, scale=spread(self.scale), zero=spread(self.zero))
        result = Reshape(whole.shape)(convert(params, split(counts, sizes)(whole)))
        for axis in cut_short:
            result = Slice(axis, 0, x.shape[axis])(result)
        return result

    def quantised(self, x: Node, divides: bool = False) -> Node:
        """They are held as float32."""
        return Quantise(self.dtype, divides)(x, self.scale, cast(self.zero, FLOAT))

    def dequantised(self, quantised: Node) -> Node:
        dtype = _type_in_file(quantised)
        if dtype.itemsize == 1 and self.zero.is_constant:
            zero, limits = self.zero.value(), np.iinfo(dtype)
            if np.any(zero < limits.min) or np.any(
                zero > limits.max
            ):  # they are then too far from it for 9 bits
                dtype = INT32
        return Dequantise(dtype, allows_rounding=self.allows_rounding)(
            quantised, self.scale, cast(self.zero, FLOAT)
        )


def _type_in_file(quantised: Node) -> DType:
    """Quantised values may be held as float32. If their type cannot be traced, they are taken to be wide."""
    while quantised.dtype == FLOAT and (
        quantised.op.moves_data or isinstance(quantised.op, Pool | Resample) or quantised.op == _CAST
    ):
        quantised = quantised.inputs[0]
    if isinstance(quantised.op, Quantise):
        return quantised.op.file_type
    return quantised.dtype if quantised.dtype.kind in "iu" else INT32


def unpacked(data: Array, unpack: Unpack, shape: FixedShape) -> Node:
    """A tensor whose elements share bytes, even across rows. It stays packed until it is read."""
    count = math.prod(shape)
    if len(data) != ceil_div(count * unpack.bits, 8):
        raise ModelError(f"{len(data)} bytes of data are not {list(shape)} elements of {unpack.bits} bits")
    if shape and shape[-1] * unpack.bits % 8 == 0:
        return unpack(constant(data.reshape(*shape[:-1], shape[-1] * unpack.bits // 8)))
    return Reshape(shape)(Slice(0, 0, count)(unpack(constant(data))))


def fitted_to_range(x: Node, axes: tuple[int, ...], symmetric: bool = False) -> QuantParams:
    """For dynamic quantisation: 8-bit values that span zero and the values along `axes`."""
    low, high = Map(call("min", X, 0))(Reduce("min", axes)(x)), Reduce("max", axes)(x)
    width = Map(call("max", X, -Y) if symmetric else call("max", X, 0) - Y)(high, low)
    quotient = call("strict_div", X, 127 if symmetric else 255)
    scale = Map(call("where", call("equal", X, 0), 1, quotient))(width)
    if symmetric:
        return QuantParams(scale, constant(0, FLOAT), INT8)
    return QuantParams(scale, Map(call("round", -X / Y))(low, scale), UINT8)
