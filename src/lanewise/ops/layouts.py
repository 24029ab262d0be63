"""The layouts of callers' arrays, as a table, and the views that describe them."""

import math
from typing import Literal, NamedTuple

from lanewise.errors import InputError
from lanewise.graph.node import FLOAT
from lanewise.lowering.views import Buffer, View, dense_strides
from lanewise.ops.arguments import chosen, whole
from lanewise.shapes.sizes import Shape, ceil_div, round_up, unfixed


class ArrayLayout(NamedTuple):
    """`axes` are the array's. With a lane axis "c", "C" counts blocks; without, it is rounded up to them."""

    name: str
    axes: str
    block: int = 1

    @property
    def blocked(self) -> bool:
        return "c" in self.axes

    def array_shape(self, extents: Shape) -> Shape:
        """Of the array that holds an image of these (batch, channels, height, width)."""
        sizes = dict(zip("NCHW", extents, strict=True), c=self.block)
        sizes["C"] = (ceil_div if self.blocked else round_up)(sizes["C"], self.block)
        return tuple([sizes[axis] for axis in self.axes])

    def extents(self, shape: Shape, channels: int | None = None) -> Shape:
        """Of the image in the array `x`. No kernel may depend on its batch, height or width."""
        sizes = dict(zip(self.axes, shape, strict=False))
        if len(shape) != len(self.axes) or sizes.get("c", self.block) != self.block:
            axes = ", ".join(self.axes).replace("C", f"C/{self.block}" if self.blocked else "C")
            raise InputError(
                f"x has shape {shape}, but layout {self.name} is ({axes.replace('c', str(self.block))})"
            )
        lanes = sizes["C"] * sizes.get("c", 1)
        if lanes % self.block:
            raise InputError(f"x has {lanes} channels, but layout {self.name} has a multiple of {self.block}")
        if 0 in (lanes, sizes["H"], sizes["W"]):
            raise InputError(f"x has shape {shape}, but an image needs channels, rows and columns")
        channels = lanes if channels is None else whole("channels", channels, 1)
        if round_up(channels, self.block) != lanes:
            raise InputError(f"channels is {channels}, but {self.describe(shape)}")
        return unfixed(sizes["N"]), channels, unfixed(sizes["H"]), unfixed(sizes["W"])

    def channel_counts(self, shape: Shape) -> range:
        """Those that the array `x` could hold, the largest first."""
        lanes = self.extents(shape)[1]
        return range(lanes, lanes - self.block, -1)

    def describe(self, shape: Shape) -> str:
        counts = self.channel_counts(shape)
        held = f"{counts[-1]} to {counts[0]}" if self.block > 1 else counts[0]
        return f"x of shape {shape} holds {held} channels in layout {self.name}"

    def view(self, kind: Literal["input", "output"], extents: Shape) -> View:
        """Not `padded`: what a caller keeps in spare lanes must not be read, and zeros must be written."""
        shape = self.array_shape(extents)
        strides = dict(zip(self.axes, dense_strides(shape), strict=True))
        buffer = Buffer(kind, math.prod(shape) * FLOAT.itemsize)
        view = View(buffer, extents, tuple([strides[axis] for axis in "NCHW"]))
        return view._replace(blocked=1, block=self.block) if self.blocked else view

    def spare(self, channels: int) -> int:
        return -channels % self.block


_LAYOUTS = {
    layout.name: layout
    for layout in (
        *[ArrayLayout(name, name) for name in ("NCHW", "NHWC", "NWHC")],
        *[ArrayLayout(f"NHWC{block}", "NHWC", block) for block in (4, 8, 16)],
        *[ArrayLayout(f"NC{block}HW{block}", "NCHWc", block) for block in (4, 8, 16)],
        ArrayLayout("NCHW44", "NCHWc", 4),
        ArrayLayout("C8HWN8", "CHWNc", 8),
    )
}


def named(layout: str, argument: str = "layout") -> ArrayLayout:
    return chosen(argument, layout, _LAYOUTS)
