"""Operators between an image and an array that holds it in a layout of the caller's choice."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lanewise.graph.node import Array, Node, Operator
from lanewise.graph.operators.spatial import under_taps
from lanewise.graph.window import Window
from lanewise.shapes.sizes import Dim, Shape, ceil_div, round_up, specialise

Widths = tuple[tuple[int, int], tuple[int, int]]  # (top, bottom), (left, right)


class ArrayLayout(NamedTuple):
    """`axes` are the array's. With a lane axis "c", "C" counts blocks; without, it is rounded up to them."""

    axes: str
    block: int = 1

    @property
    def blocked(self) -> bool:
        return "c" in self.axes

    def spare(self, channels: Dim) -> int:
        return specialise(-channels % self.block)

    def array_shape(self, image: Shape) -> Shape:
        sizes = dict(zip("NCHW", image, strict=True), c=self.block)
        sizes["C"] = (ceil_div if self.blocked else round_up)(sizes["C"], self.block)
        return tuple([sizes[axis] for axis in self.axes])

    def of_image(self, sizes: Shape) -> Shape:
        """An array's extents or strides, in the order of an image's axes."""
        return tuple([sizes[self.axes.index(axis)] for axis in "NCHW"])


@dataclass(frozen=True)
class FromLayout(Operator):
    """The image in an array. Spare lanes are ignored."""

    layout: ArrayLayout
    channels: int

    def shape(self, *inputs: Node) -> Shape:
        batch, _, height, width = self.layout.of_image(inputs[0].shape)
        image = batch, self.channels, height, width
        assert self.layout.array_shape(image) == inputs[0].shape
        return image

    def evaluate(self, *inputs: Array) -> Array:
        x = np.einsum(f"{self.layout.axes}->{'NCcHW' if self.layout.blocked else 'NCHW'}", inputs[0])
        return np.reshape(x, (len(x), -1, *x.shape[-2:]))[:, : self.channels]


@dataclass(frozen=True)
class ToLayout(Operator):
    """The array that holds an image. Spare lanes are zero."""

    layout: ArrayLayout

    def image_shape(self, input: Shape) -> Shape:
        """Of the image in the result."""
        return input

    def shape(self, *inputs: Node) -> Shape:
        return self.layout.array_shape(self.image_shape(inputs[0].shape))

    def evaluate(self, *inputs: Array) -> Array:
        layout, axes = self.layout, "NCcHW" if self.layout.blocked else "NCHW"
        x = np.pad(inputs[0], [(0, 0), (0, layout.spare(inputs[0].shape[1])), (0, 0), (0, 0)])
        x = x.reshape(specialise(layout._replace(axes=axes).array_shape(x.shape)))
        return x.transpose([axes.index(axis) for axis in layout.axes])


@dataclass(frozen=True)
class SpaceToBatch(ToLayout):
    """First pads the image and cuts it into cells. Each phase of a cell becomes a run of images."""

    cell: tuple[int, int]
    widths: Widths

    def image_shape(self, input: Shape) -> Shape:
        (batch, channels, height, width), (down, across) = input, self.cell
        height, width = height + sum(self.widths[0]), width + sum(self.widths[1])
        assert height % down == width % across == 0
        return batch * down * across, channels, height // down, width // across

    def evaluate(self, *inputs: Array) -> Array:
        x, (down, across) = np.pad(inputs[0], [(0, 0), (0, 0), *self.widths]), self.cell
        phases = [x[:, :, row::down, column::across] for row, column in np.ndindex(self.cell)]
        return super().evaluate(np.concatenate(phases))


@dataclass(frozen=True)
class BatchToSpace(ToLayout):
    """First undoes the cutting and the padding of `SpaceToBatch`."""

    cell: tuple[int, int]
    widths: Widths

    def image_shape(self, input: Shape) -> Shape:
        (batch, channels, height, width), (down, across) = input, self.cell
        height, width = height * down - sum(self.widths[0]), width * across - sum(self.widths[1])
        assert batch % (down * across) == 0 and height > 0 and width > 0
        return batch // (down * across), channels, height, width

    def evaluate(self, *inputs: Array) -> Array:
        (x,), ((top, _), (left, _)) = inputs, self.widths
        batch, channels, height, width = specialise(self.image_shape(x.shape))
        cells = x.reshape(*self.cell, batch, *x.shape[1:]).transpose(2, 3, 4, 0, 5, 1)
        padded = cells.reshape(batch, channels, x.shape[2] * self.cell[0], -1)
        return super().evaluate(padded[:, :, top : top + height, left : left + width])


@dataclass(frozen=True)
class Im2Col(Operator):
    """(images, count, taps * channels): what the window covers at each output pixel from `start` on."""

    window: Window
    start: Dim
    count: Dim

    def shape(self, *inputs: Node) -> Shape:
        batch, channels, *size = inputs[0].shape
        height, width = self.window.outputs(*size)
        assert 0 <= self.start <= self.start + self.count <= height * width
        return batch, self.count, self.window.rows.taps * self.window.columns.taps * channels

    def evaluate(self, *inputs: Array) -> Array:
        taps = np.concatenate([pixels for _, _, pixels in under_taps(inputs[0], self.window, 0)], 1)
        start, count = specialise((self.start, self.count))
        return taps.reshape(*taps.shape[:2], -1).swapaxes(1, 2)[:, start : start + count]
