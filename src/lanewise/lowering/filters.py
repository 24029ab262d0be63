"""Filters, packed in panels. Nothing is computed until a plan is loaded."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanewise.codegen.products import Product
from lanewise.graph.node import FLOAT, INT8, Array, Node, Operator
from lanewise.graph.window import Window
from lanewise.kernels.arguments import Address
from lanewise.kernels.fixed_point import scaled_depth, scaled_filters
from lanewise.kernels.support.crossing import weight_terms
from lanewise.kernels.support.image import WeightsArgument
from lanewise.kernels.support.sums import PanelHeader
from lanewise.kernels.winograd import transforms
from lanewise.lowering.pieces import in_pieces
from lanewise.lowering.views import Buffer
from lanewise.shapes.sizes import Shape, ceil_div, round_up


class Filters(NamedTuple):
    weights: Node  # (outputs, inputs / groups, rows, columns)
    bias: Node
    groups: int
    zero: Address[int] | None = None  # of the input's zero point, where its codes are stored as bytes

    @property
    def depth(self) -> int:
        return self.weights.shape[1]


def _padded(array: Array, axis: int, unit: int) -> Array:
    if array.shape[axis] % unit == 0:
        return array
    spare = [-extent % unit if i == axis else extent for i, extent in enumerate(array.shape)]
    return np.concatenate([array, np.zeros(spare, array.dtype)], axis)


def panel_header(filters: Filters, product: Product, window: Window) -> PanelHeader:
    """`window` is as the kernel knows it."""
    if filters.zero is None:
        taps = window.rows.taps * window.columns.taps
        return PanelHeader(steps=is_scaled(filters, product), cross_terms=taps if product.crossed else 0)
    totals = window.rows.taps + 1 if window.rows.before or window.rows.after else 1
    return PanelHeader(offsets=product.weight == INT8 and not filters.weights.fact(_fit_int8), totals=totals)


def is_scaled(filters: Filters, product: Product) -> bool:
    return filters.weights.dtype == FLOAT and product.weight != FLOAT


def _fit_int8(weights: Array) -> bool:
    return bool(weights.min() >= -128 and weights.max() <= 127)


def panels(
    filters: Filters, product: Product, header: PanelHeader, block: int, lanes: int, vectors: int
) -> WeightsArgument[int]:
    """Filters in the order that `ConvolutionArguments` describes, for an input with blocks of `block`.

    A last, narrower panel is padded only to whole vectors.
    """
    weights, bias, groups, _ = filters
    outputs, taps = weights.shape[0] // groups, math.prod(weights.shape[2:])
    depth = scaled_depth(filters.depth, lanes, product) if header.steps else filters.depth
    words, word = (
        ceil_div(depth, product.depth),
        np.dtype(f"u{product.depth * product.weight.itemsize}"),
    )
    header_bytes = header.rows * product.sum.itemsize  # like the next, for one output channel
    filter_bytes = header_bytes + words * taps * word.itemsize
    group_bytes = round_up(outputs, lanes) * filter_bytes

    def fill(packed: Array) -> None:
        biases, by_group = bias.value(), packed.reshape(groups, group_bytes)
        for span, piece in in_pieces(weights, vectors * lanes if groups == 1 else outputs):
            if groups == 1:
                pack(piece, biases[span], by_group[:, span.start * filter_bytes :])
            else:
                pack(piece, biases[span], by_group[span.start // outputs :][: len(piece) // outputs])

    def pack(piece: Array, biases: Array, packed: Array) -> None:
        """Some whole panels of a lone group, or some whole groups."""
        groups, outputs = len(packed), len(piece) // len(packed)
        rows, values = _header_and_weights(piece, biases, header, product, lanes)
        rows = _padded(rows.reshape(groups, outputs, -1), 1, lanes)
        values = _padded(_padded(values.reshape(groups, outputs, -1, taps), 1, lanes), 2, product.depth)
        if product.depth > 1:
            by_word = values.reshape(groups, -1, words, product.depth, taps).swapaxes(3, 4)
            values = np.ascontiguousarray(by_word).view(word)[..., 0]
        for channels, width in _equal_pieces(values.shape[1], vectors * lanes):
            part = packed[:, channels.start * filter_bytes : channels.stop * filter_bytes]
            part = part.reshape(groups, -1, filter_bytes * width)
            shape = part.shape[:2]
            top = part[:, :, : header_bytes * width].view(product.sum).reshape(*shape, -1, width)
            top[...] = rows[:, channels].reshape(*shape, width, -1).swapaxes(2, 3)
            body = part[:, :, header_bytes * width :].view(values.dtype).reshape(*shape, -1, width)
            for inputs, run in _equal_pieces(words, block // product.depth):
                piece = values[:, channels, inputs].reshape(*shape, width, -1, run, taps)
                place = body[:, :, inputs.start * taps : inputs.stop * taps]
                place.reshape(*shape, -1, taps, run, width)[...] = piece.transpose(0, 1, 3, 5, 4, 2)

    key = weights.key(), bias.key(), groups, product, header, block, lanes, vectors
    buffer = Buffer("constant", int(groups * group_bytes), key=key, fill=fill)
    return WeightsArgument(Address(buffer, 0), vector_stride=lanes * filter_bytes, image_stride=0)


def _header_and_weights(
    weights: Array, bias: Array, header: PanelHeader, product: Product, lanes: int
) -> tuple[Array, Array]:
    """For each output channel: its column of the header, and its weights as the product takes them."""
    if header.steps:
        codes, steps = scaled_filters(weights, lanes, product)
        floats = np.stack([bias, steps], axis=1).view(product.sum)
        return np.hstack([floats, -weight_terms(codes)]) if header.cross_terms else floats, codes
    rows, totals = [bias], []
    if header.totals:
        by_row = np.cumsum(weights.sum(axis=(1, 3), dtype=np.int64), axis=1)
        totals = [np.zeros_like(bias), *by_row.T][-header.totals :]
    if header.offsets:
        rows.append(weights.min(axis=(1, 2, 3)) + 128)
        weights = weights - rows[-1][:, None, None, None]
    return np.stack(rows + totals, axis=1).astype(product.sum), weights.astype(product.weight, copy=False)


def _equal_pieces(extent: int, size: int) -> Iterator[tuple[slice, int]]:
    """The span of the whole pieces of `size`, then that of the rest, each with the size of its pieces."""
    whole = extent // size * size
    if whole:
        yield slice(0, whole), size
    if extent > whole:
        yield slice(whole, extent), extent - whole


@dataclass(frozen=True)
class WinogradFilters(Operator):
    """3x3 filters as the weights of a 1x1 convolution with a group for each position in a tile."""

    size: int
    outputs: int  # padded to whole vectors

    def shape(self, *inputs: Node) -> Shape:
        return (self.size + 2) ** 2 * self.outputs, inputs[0].shape[1], 1, 1

    def evaluate(self, *inputs: Array) -> Array:
        outputs, depth = inputs[0].shape[:2]
        along_one_axis = transforms(self.size, inputs[0].dtype != FLOAT).filters
        transform = np.kron(along_one_axis, along_one_axis).astype(FLOAT)
        result = np.zeros((len(transform), self.outputs * depth), FLOAT)
        with np.errstate(all="ignore"):
            np.matmul(
                transform,
                inputs[0].reshape(-1, 9).T.astype(FLOAT, copy=False),
                out=result[:, : outputs * depth],
            )
        return result.reshape(-1, depth, 1, 1).astype(inputs[0].dtype, copy=False)
