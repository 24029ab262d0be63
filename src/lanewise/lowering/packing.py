"""Constants, in the order in which kernels read them. Nothing is computed until a plan is loaded."""

import math
from collections.abc import Callable, Hashable

import numpy as np

from lanewise.graph.node import FLOAT, Array, Node
from lanewise.graph.sizes import Shape, ceil_div, round_up
from lanewise.lowering.operations import Argument
from lanewise.lowering.views import Buffer, View, dense_strides


def _constant(key: Hashable, size: int, contents: Callable[[], Array]) -> Buffer:
    return Buffer("constant", int(size), key=key, contents=contents)


def _padded(array: Array, axis: int, unit: int) -> Array:
    if array.shape[axis] % unit == 0:
        return array
    spare = [-extent % unit if i == axis else extent for i, extent in enumerate(array.shape)]
    return np.concatenate([array, np.zeros(spare, array.dtype)], axis)


def table_view(table: Array) -> View:
    """Numbers worked out while planning, addressed as an image that is the same everywhere."""
    buffer = _constant((table.dtype, table.tobytes()), table.nbytes, lambda: table)
    return View(buffer, (1, 1, 1, 1), (0, 0, 0, 0), table.dtype)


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


def panels(weights: Node, bias: Node, groups: int, block: int, lanes: int, vectors: int) -> Argument:
    """Convolution weights as the kernel documents them: an image of one pixel, blocked by panel.

    `block` is that of the input channels. A last, narrower panel is padded only to whole vectors.
    """
    outputs, depth, taps = weights.shape[0] // groups, weights.shape[1], math.prod(weights.shape[2:])
    panel, rows = vectors * lanes, 1 + depth * taps
    group_size = round_up(outputs, lanes) * rows

    def contents() -> Array:
        filters = _padded(weights.value().reshape(groups, outputs, depth, taps), 1, lanes)
        biases = _padded(bias.value().reshape(groups, outputs), 1, lanes)
        packed = np.empty((groups, group_size), FLOAT)
        whole_panels, whole_blocks = filters.shape[1] // panel * panel, depth // block * block
        for start, stop in ((0, whole_panels), (whole_panels, filters.shape[1])):
            if width := min(panel, stop - start):
                shape = (groups, (stop - start) // width)
                part = packed[:, start * rows : stop * rows].reshape(*shape, rows, width)
                part[:, :, 0] = biases[:, start:stop].reshape(*shape, width)
                for first, last in ((0, whole_blocks), (whole_blocks, depth)):
                    if run := min(block, last - first):
                        piece = filters[:, start:stop, first:last].reshape(*shape, width, -1, run, taps)
                        place = part[:, :, 1 + first * taps : 1 + last * taps]
                        place.reshape(*shape, -1, taps, run, width)[...] = piece.transpose(0, 1, 3, 5, 4, 2)
        return packed

    buffer = _constant(
        (weights.key(), bias.key(), groups, block, lanes, vectors), groups * group_size * 4, contents
    )
    view = View(buffer, (1, outputs, 1, 1), (0, panel * rows, 0, 0), FLOAT, 0, 1, panel, True)
    return Argument(view, group_size if groups > 1 else None)
