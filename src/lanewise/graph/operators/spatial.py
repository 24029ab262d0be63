"""Operators on float32 images, whose axes are (batch, channel, row, column) whatever the memory layout."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import ClassVar, Literal

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, INT32, Array, DType, Node, Operator
from lanewise.graph.operators.movement import Reshape, Transpose
from lanewise.graph.window import Window, WindowAxis
from lanewise.shapes.sizes import Dim, Shape, specialise

# What image kernels can move: floats, and quantised values.
PIXEL_TYPES = (FLOAT, *map(np.dtype, ("int8", "uint8", "int16", "uint16")))


def _check_image(x: Node, types: tuple[DType, ...] = (FLOAT,)) -> None:
    if x.rank != 4 or x.dtype not in types:
        raise ModelError(f"expected a float32 image of rank 4, found {x.dtype} {x.shape}")
    if 0 in x.shape[1:]:
        raise ModelError(f"an image needs channels, rows and columns; found shape {x.shape}")


def _check_filter(x: Node, weight: Node, bias: Node, window: Window, groups: int) -> None:
    _check_image(x)
    taps = (window.rows.taps, window.columns.taps)
    if weight.rank != 4 or weight.shape[2:] != taps or 0 in weight.shape:
        raise ModelError(f"weights of shape {weight.shape} do not hold a {taps[0]}x{taps[1]} filter")
    if groups < 1 or weight.shape[0] % groups:
        raise ModelError(f"weights of shape {weight.shape} do not divide into {groups} groups")
    if not all(node.is_constant and node.dtype == FLOAT for node in (weight, bias)):
        raise ModelError("weights and bias must be float32 constants")


def _check_channels(x: Node, inputs: Dim, bias: Node, outputs: Dim) -> None:
    if x.shape[1] != inputs:
        hint = ". Is the array NHWC?" if x.shape[3] == inputs else ""
        raise ModelError(f"weights expect {inputs} channels, the input has {x.shape[1]}{hint}")
    if bias.shape != (outputs,):
        raise ModelError(f"the bias has shape {bias.shape}, but there are {outputs} output channels")


def _tap(axis: WindowAxis, tap: int, count: int) -> slice:
    first = tap * axis.dilation
    return slice(first, first + (count - 1) * axis.stride + 1, axis.stride)


def under_taps(x: Array, window: Window, fill: float) -> Iterator[tuple[int, int, Array]]:
    """For each filter position, the input pixel that it meets at every output pixel."""
    rows, columns = window.rows, window.columns
    height, width = specialise(window.outputs(*x.shape[2:]))
    pads = [(0, 0), (0, 0), *[specialise((axis.before, axis.after)) for axis in window]]
    padded = np.pad(x, pads, constant_values=fill)
    for i, j in product(range(rows.taps), range(columns.taps)):
        yield i, j, padded[:, :, _tap(rows, i, height), _tap(columns, j, width)]


def _mix_channels(matrices: Array, x: Array) -> Array:
    """(groups, outputs, inputs) matrices applied to each pixel of an image."""
    groups, outputs, inputs = matrices.shape
    batch, _, height, width = x.shape
    pixels = x.reshape(batch, groups, inputs, height * width)
    with np.errstate(all="ignore"):
        mixed = matrices.astype(np.float64) @ pixels
    return np.reshape(mixed, (batch, groups * outputs, height, width))


class Sliding(Operator):
    window: Window

    def effort(self, node: Node) -> Dim:
        batch, channels, height, width = node.inputs[0].shape
        rows, columns = self.window.rows, self.window.columns
        area = (height + abs(rows.before + rows.after)) * (width + abs(columns.before + columns.after))
        per_tap = super().effort(node) * (1 + channels // 64) + 10_000
        return batch * channels * area + rows.taps * columns.taps * per_tap


@dataclass(frozen=True)
class Filtering(Sliding):
    window: Window
    groups: int = 1

    def is_depthwise(self, input: Shape) -> bool:
        return self.groups == input[1] > 1

    def filters(self, weights: Node) -> Node:
        """The weights as (outputs, inputs / groups, rows, columns)."""
        return weights

    @abstractmethod
    def sums(self, *inputs: Array) -> Array:
        """In float64."""

    def evaluate(self, *inputs: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.sums(*inputs).astype(FLOAT)


@dataclass(frozen=True)
class Conv(Filtering):
    """Inputs: image, weights (outputs, inputs / groups, rows, columns), bias."""

    def shape(self, *inputs: Node) -> Shape:
        x, weight, bias = inputs
        _check_filter(x, weight, bias, self.window, self.groups)
        _check_channels(x, weight.shape[1] * self.groups, bias, weight.shape[0])
        return x.shape[0], weight.shape[0], *self.window.outputs(*x.shape[2:])

    def sums(self, *inputs: Array) -> Array:
        x, weight, bias = inputs
        filters = weight.reshape(self.groups, -1, *weight.shape[1:])
        parts = (_mix_channels(filters[..., i, j], pixels) for i, j, pixels in under_taps(x, self.window, 0))
        return np.asarray(reduce(np.add, parts, bias[:, None, None]))


@dataclass(frozen=True)
class ConvTranspose(Filtering):
    """Inputs: image, weights (inputs, outputs / groups, rows, columns), bias.

    The window's padding is cropped from the result. Where it is negative, the added cells hold the bias.
    """

    def shape(self, *inputs: Node) -> Shape:
        x, weight, bias = inputs
        _check_filter(x, weight, bias, self.window, self.groups)
        _check_channels(x, weight.shape[0], bias, weight.shape[1] * self.groups)
        return x.shape[0], bias.shape[0], *self._size(x.shape)

    def _size(self, shape: Shape) -> list[Dim]:
        size = []
        for axis, extent in zip((self.window.rows, self.window.columns), shape[2:], strict=True):
            axis.check()
            size.append((extent - 1) * axis.stride + axis.span - axis.before - axis.after)
        if any(extent < 1 for extent in size):
            raise ModelError(f"the padding leaves an output of {size[0]}x{size[1]} pixels")
        return size

    def filters(self, weights: Node) -> Node:
        inputs, outputs, *taps = weights.shape
        by_output = Transpose((0, 2, 1, 3, 4))(
            Reshape((self.groups, inputs // self.groups, outputs, *taps))(weights)
        )
        return Reshape((self.groups * outputs, inputs // self.groups, *taps))(by_output)

    def sums(self, *inputs: Array) -> Array:
        x, weight, bias = inputs
        rows, columns = self.window.rows, self.window.columns
        height, width = specialise(self._size(x.shape))
        result = np.zeros((len(x), len(bias), height, width)) + bias[:, None, None]
        filters = weight.reshape(self.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        for i, j in product(range(rows.taps), range(columns.taps)):
            ys = np.arange(x.shape[2]) * rows.stride + i * rows.dilation - specialise(rows.before)
            xs = np.arange(x.shape[3]) * columns.stride + j * columns.dilation - specialise(columns.before)
            in_y, in_x = (ys >= 0) & (ys < height), (xs >= 0) & (xs < width)
            part = _mix_channels(filters[..., i, j], x[:, :, in_y][..., in_x])
            result[:, :, ys[in_y, None], xs[in_x]] += part
        return result


@dataclass(frozen=True)
class Pool(Sliding):
    """The largest value or the sum under each window. Padding takes no part, and NaN is as in `Reduce`."""

    kind: Literal["max", "sum"]
    window: Window

    def shape(self, *inputs: Node) -> Shape:
        (x,) = inputs
        _check_image(x, PIXEL_TYPES if self.kind == "max" else (FLOAT,))
        return *x.shape[:2], *self.window.outputs(*x.shape[2:])

    def evaluate(self, *inputs: Array) -> Array:
        fill = -np.inf if self.kind == "max" else 0.0
        taps = [pixels for _, _, pixels in under_taps(inputs[0].astype(FLOAT), self.window, fill)]
        with np.errstate(all="ignore"):
            result = reduce(np.add, taps, np.full((), fill))
            if self.kind == "max":
                largest = reduce(np.fmax, taps, np.full((), fill))
                result = np.where(largest == fill, result, largest)
            return np.asarray(result).astype(inputs[0].dtype)


@dataclass(frozen=True)
class Resample(Operator):
    """Inputs: image, then a table for the output's rows and one for its columns.

    Each entry is three int32: the pixels on either side, which must be within the image, then the bits of the
    second one's share as a float32. Only the first is read unless `linear`. An image of narrow integers stays
    so, unless it is interpolated.
    """

    ENTRY: ClassVar[int] = 3

    linear: bool

    def shape(self, *inputs: Node) -> Shape:
        x, rows, columns = inputs
        _check_image(x, PIXEL_TYPES)
        for table in (rows, columns):
            if (
                table.is_data
                or (table.dtype, table.shape[1:]) != (INT32, (self.ENTRY,))
                or not table.shape[0]
            ):
                raise ModelError(f"cannot resize {x.shape[2:]} by the table {table}")
        return *x.shape[:2], rows.shape[0], columns.shape[0]

    def dtype(self, *inputs: Node) -> DType:
        return FLOAT if self.linear else inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        x, rows, columns = inputs
        x = x.astype(FLOAT) if self.linear else x
        for axis, table in ((3, columns), (2, rows)):
            low = np.take(x, table[:, 0], axis)
            if self.linear:
                share = table[:, 2].view(FLOAT).reshape(-1, *[1] * (3 - axis))
                high = np.take(x, table[:, 1], axis)
                with np.errstate(all="ignore"):
                    blend = low + (high - low) * share
                    low = np.where(np.isnan(blend), low + high, blend)
            x = low
        return x.astype(FLOAT) if self.linear else x
