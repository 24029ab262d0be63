"""Filters, packed in panels. Nothing is computed until a plan is loaded."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanewise.graph.node import FLOAT, Array, Node, Operator
from lanewise.graph.window import Window
from lanewise.kernels.arguments import Address
from lanewise.kernels.formats.format import Format
from lanewise.kernels.support.image import WeightsArgument
from lanewise.kernels.winograd import transforms
from lanewise.lowering.pieces import in_pieces
from lanewise.lowering.views import Buffer
from lanewise.passes.support.weight_only import BlockQuantised
from lanewise.shapes.sizes import Dim, Shape, ceil_div, round_up, specialise


class Filters(NamedTuple):
    weights: Node  # (outputs, inputs / groups, rows, columns)
    bias: Node
    groups: int
    zero: Address[Dim] | None = None  # of the input's zero point, where the format reads one
    weight_only: BlockQuantised | None = None  # the same weights, if they are to stay quantised

    @property
    def depth(self) -> int:
        return specialise(self.weights.shape[1])


def padded(array: Array, axis: int, unit: int) -> Array:
    if array.shape[axis] % unit == 0:
        return array
    spare = [-extent % unit if i == axis else extent for i, extent in enumerate(array.shape)]
    return np.concatenate([array, np.zeros(spare, array.dtype)], axis)


def panels(
    filters: Filters, format: Format, window: Window, block: int, lanes: int, vectors: int
) -> WeightsArgument[Dim]:
    """Filters in the order that kernels/support/panels.py describes, for an input with blocks of `block`.

    A last, narrower panel is padded only to whole vectors.
    """
    weights, bias, groups, *_ = filters
    outputs, taps = specialise((weights.shape[0] // groups, math.prod(weights.shape[2:])))
    product, header_rows = format.product, format.header_rows(window)
    bundles = ceil_div(format.padded_depth(filters.depth, lanes), product.depth)
    bundle = np.dtype(f"u{product.depth * product.weight.itemsize}")
    header_bytes = header_rows * product.sum.itemsize  # like the next, for one output channel
    filter_bytes = header_bytes + bundles * taps * bundle.itemsize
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
        header, values = format.pack(piece, biases, window, lanes)
        rows = padded(np.stack(header, axis=1).reshape(groups, outputs, -1), 1, lanes)
        values = padded(padded(values.reshape(groups, outputs, -1, taps), 1, lanes), 2, product.depth)
        if product.depth > 1:
            by_bundle = values.reshape(groups, -1, bundles, product.depth, taps).swapaxes(3, 4)
            values = np.ascontiguousarray(by_bundle).view(bundle)[..., 0]
        for channels, width in equal_pieces(values.shape[1], vectors * lanes):
            part = packed[:, channels.start * filter_bytes : channels.stop * filter_bytes]
            part = part.reshape(groups, -1, filter_bytes * width)
            shape = part.shape[:2]
            top = part[:, :, : header_bytes * width].view(product.sum).reshape(*shape, -1, width)
            top[...] = rows[:, channels].reshape(*shape, width, -1).swapaxes(2, 3)
            body = part[:, :, header_bytes * width :].view(values.dtype).reshape(*shape, -1, width)
            for inputs, run in equal_pieces(bundles, block // product.depth):
                piece = values[:, channels, inputs].reshape(*shape, width, -1, run, taps)
                place = body[:, :, inputs.start * taps : inputs.stop * taps]
                place.reshape(*shape, -1, taps, run, width)[...] = piece.transpose(0, 1, 3, 5, 4, 2)

    key = weights.key(), bias.key(), groups, format, header_rows, block, lanes, vectors
    buffer = Buffer("constant", groups * group_bytes, key=key, fill=fill)
    return WeightsArgument(Address(buffer, 0), vector_stride=lanes * filter_bytes, image_stride=0)


def equal_pieces(extent: int, size: int) -> Iterator[tuple[slice, int]]:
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
