"""A product of dequantised tensors is a product of the quantised ones, times their scales.

Conv(Dequantise(x), Dequantise(w), bias)   becomes   Dequantise(Integer(x, w, bias / scale), scale)
"""

from typing import NamedTuple

import numpy as np

from lanewise.graph.compositions import filled
from lanewise.graph.expression import X, Y, Z, argument, call
from lanewise.graph.node import FLOAT, INT16, INT32, Array, DType, Node, constant
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.movement import Broadcast, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.quantised import Dequantise, Integer, largest_total
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.graph.traversal import Readers
from lanewise.graph.window import POINTWISE
from lanewise.passes.quantised.parameters import ZERO, Quantised, is_centred, is_single, number, scalar
from lanewise.passes.support.movement import reshaped, with_rank
from lanewise.shapes.matching import same_shape
from lanewise.shapes.sizes import fixed

_CENTRED = Map(X - Y, INT16)
_LARGEST_SUM = 2**31 - 1


class _Factor(NamedTuple):
    """The real values `(quantised - zero) * scale`. The zero point is a single value."""

    quantised: Node
    zero: Node
    scale: Node


def integer_products(
    storage: DType, node: Node, op: Conv | ConvTranspose | MatMul | Integer, readers: Readers
) -> Node | None:
    if isinstance(op, Integer):  # the file asks for integer sums itself
        if isinstance(op.product, MatMul):
            return integer_matrix_product(*[Map(X, INT16)(x) for x in node.inputs])
        x, weights, bias, _ = node.inputs
        input = _input(x, storage, op.product)
        if input is None or number(input.scale) != 1:
            return op(Map(X, INT16)(x), weights, bias, ZERO)
        return op(input.quantised, weights, bias, input.zero)
    return _matrix_product(node) if isinstance(op, MatMul) else _convolution(node, op, storage)


def _convolution(node: Node, op: Conv | ConvTranspose, storage: DType) -> Node | None:
    x, real_weights, bias = node.inputs
    input = _input(x, storage, op)
    weights = input and _weights(real_weights, op)
    if input is None or weights is None:
        return None
    room = _LARGEST_SUM - 255 * op.filters(weights.quantised).fact(largest_total)
    if room < 0:
        return None
    no_bias, per_channel = filled(bias.shape, 0, INT32), Reshape((1, *bias.shape, 1, 1))
    if not (input.scale.is_constant and is_single(input.scale)):
        sums = Integer(op)(input.quantised, weights.quantised, no_bias, input.zero)
        return Map(X * Y * Z + argument(3))(sums, per_channel(weights.scale), input.scale, per_channel(bias))
    scale = Map(X * Y)(weights.scale, scalar(input.scale))
    multiples = Map(X / Y)(bias, scale)
    is_whole = _are_whole(multiples.value(), room)
    whole_bias = Map(call("round", X), INT32)(multiples) if is_whole else no_bias
    sums = Integer(op)(input.quantised, weights.quantised, whole_bias, input.zero)
    values = Dequantise(INT32)(sums, per_channel(scale), ZERO)
    return values if is_whole else Map(X + Y)(values, per_channel(bias))


def _are_whole(multiples: Array, limit: int) -> bool:
    """Up to the rounding of the float32 in which a bias was dequantised."""
    with np.errstate(invalid="ignore"):
        size = np.abs(multiples)
        return bool(((np.abs(multiples - np.rint(multiples)) <= size * 2.0**-21) & (size < limit)).all())


def _is_8_bit(x: Node) -> bool:
    return isinstance(x.op, Dequantise) and x.op.file_type.itemsize == 1 and x.inputs[0].shape == x.shape


def _input(x: Node, storage: DType, op: Conv | ConvTranspose) -> _Factor | None:
    if quantised := Quantised.behind(x):
        if quantised.node.dtype == storage and (not is_centred(storage) or number(quantised.zero) == 0):
            return _Factor(quantised.node, quantised.zero, quantised.scale)
        if not is_centred(storage) and quantised.node.dtype.itemsize == 1:  # bytes of the other sign
            shift = constant(np.iinfo(storage).min - np.iinfo(quantised.node.dtype).min, FLOAT)
            return _Factor(
                Map(X + Y, storage)(quantised.node, shift), Map(X + Y)(quantised.zero, shift), quantised.scale
            )
    x = _dequantised_last(x)
    if not _is_8_bit(x):
        return None
    raw, scale, zero = x.inputs
    _, *extents = (1,) * (4 - scale.rank) + scale.shape
    summed_over = extents[:1] if op == Conv(POINTWISE, op.groups) else extents
    if any(fixed(extent) != 1 for extent in summed_over):
        return None
    return _Factor(_CENTRED(raw, zero), ZERO, scale)


def _dequantised_last(x: Node) -> Node:
    """Where rows or images have scales of their own, those are rearranged along with the quantised values."""
    if not isinstance(x.op, Transpose | Reshape) or not _is_8_bit(source := _dequantised_last(x.inputs[0])):
        return x
    quantised, *parameters = (reshaped(y, with_rank(y.shape, source.rank)) for y in source.inputs)
    if isinstance(x.op, Transpose):
        return source.op(x.op(quantised), *map(x.op, parameters))
    keeps_rows = x.rank and source.rank and same_shape(x.shape[-1:], source.shape[-1:])
    if not keeps_rows or any(fixed(y.shape[-1]) != 1 for y in parameters):
        return x
    for_each_row, regrouped = Broadcast((*source.shape[:-1], 1)), Reshape((*x.shape[:-1], 1))
    return source.op(x.op(quantised), *[regrouped(for_each_row(y)) for y in parameters])


def _weights(weights: Node, op: Conv | ConvTranspose) -> _Factor | None:
    """If they are 8-bit values, however rearranged, with at most one scale for each output channel."""
    moves = []
    while isinstance(weights.op, Reshape | Transpose | Slice | Gather):
        moves.append(weights.op)
        weights = weights.inputs[0]
    if not _is_8_bit(weights):
        return None
    raw, scale, zero = weights.inputs
    quantised, scales = _CENTRED(raw, zero), Broadcast(raw.shape)(scale)
    for move in reversed(moves):
        quantised, scales = move(quantised), move(scales)
    scales = op.filters(scales)
    if not scales.fact(_is_one_for_each_filter):
        return None
    for axis in (1, 2, 3):
        scales = Slice(axis, 0, 1)(scales)
    return _Factor(quantised, ZERO, Reshape(scales.shape[:1])(scales))


def _is_one_for_each_filter(scales: Array) -> bool:
    return bool((scales == scales[:, :1, :1, :1]).all())


def _matrix_product(node: Node) -> Node | None:
    """Of two run-time tensors. The scales must not vary along the axis that is summed over."""
    a, b = node.inputs
    if not (_is_8_bit(a) and _is_8_bit(b)) or a.shape[-1] > _LARGEST_SUM // (255 * 255):
        return None
    (a_values, a_scale, a_zero), (b_values, b_scale, b_zero) = a.inputs, b.inputs
    if fixed((1, *a_scale.shape)[-1]) != 1 or fixed((1, 1, *b_scale.shape)[-2]) != 1:
        return None
    sums = integer_matrix_product(_CENTRED(a_values, a_zero), _CENTRED(b_values, b_zero))
    return Map(X * Y * Z)(sums, a_scale, b_scale)


def integer_matrix_product(a: Node, b: Node) -> Node:
    """16-bit products take pairs of terms, so zeros make their number even."""
    extra = a.shape[-1] % 2
    if fixed(extra) != 0:
        a = Pad((*[(0, 0)] * (a.rank - 1), (0, extra)))(a)
        b = Pad((*[(0, 0)] * (b.rank - 2), (0, extra), (0, 0)))(b)
    return Integer(MatMul())(a, b)
