"""Constants, in the order in which kernels read them. Nothing is computed until a plan is loaded."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanewise.graph.node import FLOAT, Array, Node, Operator
from lanewise.graph.sizes import Shape, ceil_div, round_up
from lanewise.kernels.arguments import Address
from lanewise.kernels.support.image import WeightsArgument
from lanewise.kernels.winograd import matrices
from lanewise.lowering.views import Buffer, View, dense_strides


class Filters(NamedTuple):
    weights: Node  # (outputs, inputs / groups, rows, columns)
    bias: Node
    groups: int

    @property
    def depth(self) -> int:
        return self.weights.shape[1]


def _constant(key: Hashable, size: int, contents: Callable[[], Array]) -> Buffer:
    return Buffer("constant", int(size), key=key, contents=contents)


def _padded(array: Array, axis: int, unit: int) -> Array:
    if array.shape[axis] % unit == 0:
        return array
    spare = [-extent % unit if i == axis else extent for i, extent in enumerate(array.shape)]
    return np.concatenate([array, np.zeros(spare, array.dtype)], axis)


def table_address(table: Array) -> Address[int]:
    """Of numbers that were worked out while planning."""
    return Address(_constant((table.dtype, table.tobytes()), table.nbytes, lambda: table), 0)


def tensor_view(node: Node, rank: int, blocked: int | None, block: int, padded: bool = False) -> View:
    """A constant as an operand of a tensor with `rank` axes, padded along that tensor's blocked axis.

    An extent of one there is left to broadcast, unless `padded`.
    """
    shape: Shape = (1,) * (rank - node.rank) + node.shape
    if blocked is None or (shape[blocked] == 1 and not padded):
        size = math.prod(shape) * node.dtype.itemsize
        return View(_constant(node.key(), size, node.value), shape, dense_strides(shape), node.dtype)
    outer = (*shape[:blocked], ceil_div(shape[blocked], block), *shape[blocked + 1 :])

    def contents() -> Array:
        array = _padded(node.value().reshape(shape), blocked, block)
        return np.moveaxis(
            array.reshape(*outer[: blocked + 1], block, *outer[blocked + 1 :]), blocked + 1, -1
        )

    buffer = _constant(
        (node.key(), rank, blocked, block), math.prod(outer) * block * node.dtype.itemsize, contents
    )
    return View(buffer, shape, dense_strides((*outer, block))[:-1], node.dtype, 0, blocked, block, True)


def per_channel(values: Node, lanes: int) -> WeightsArgument[int]:
    """One value for each output channel, such as a bias, padded to whole vectors."""
    view = tensor_view(values, 1, 0, lanes, padded=True)
    return WeightsArgument(view.address, vector_stride=lanes * view.dtype.itemsize, image_stride=0)


def panels(filters: Filters, block: int, lanes: int, vectors: int) -> WeightsArgument[int]:
    """Filters in the order that `ConvolutionArguments` describes, for an input with blocks of `block`.

    A last, narrower panel is padded only to whole vectors.
    """
    weights, bias, groups = filters
    outputs, depth, taps = weights.shape[0] // groups, filters.depth, math.prod(weights.shape[2:])
    panel, rows = vectors * lanes, 1 + depth * taps
    group_size = round_up(outputs, lanes) * rows

    def contents() -> Array:
        values = _padded(weights.value().reshape(groups, outputs, depth, taps), 1, lanes)
        biases = _padded(bias.value().reshape(groups, outputs), 1, lanes)
        packed = np.empty((groups, group_size), FLOAT)
        for channels, width in _equal_pieces(values.shape[1], panel):
            part = packed[:, channels.start * rows : channels.stop * rows].reshape(groups, -1, rows, width)
            shape = part.shape[:2]
            part[:, :, 0] = biases[:, channels].reshape(*shape, width)
            for inputs, run in _equal_pieces(depth, block):
                piece = values[:, channels, inputs].reshape(*shape, width, -1, run, taps)
                place = part[:, :, 1 + inputs.start * taps : 1 + inputs.stop * taps]
                place.reshape(*shape, -1, taps, run, width)[...] = piece.transpose(0, 1, 3, 5, 4, 2)
        return packed

    key = weights.key(), bias.key(), groups, block, lanes, vectors
    buffer = _constant(key, groups * group_size * FLOAT.itemsize, contents)
    return WeightsArgument(Address(buffer, 0), vector_stride=lanes * rows * FLOAT.itemsize, image_stride=0)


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
        along_one_axis = matrices(self.size)[1]
        transform = np.kron(along_one_axis, along_one_axis).astype(FLOAT)
        result = np.zeros((len(transform), self.outputs * depth), FLOAT)
        with np.errstate(all="ignore"):
            np.matmul(transform, inputs[0].reshape(-1, 9).T, out=result[:, : outputs * depth])
        return result.reshape(-1, depth, 1, 1)
