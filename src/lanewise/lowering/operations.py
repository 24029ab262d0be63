"""A kernel with its arguments, before it is cut into tasks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.graph.sizes import fixed
from lanewise.graph.window import Slide, Window
from lanewise.kernels.image import Extents, ImageKernel, Layout
from lanewise.kernels.kernel import Kernel
from lanewise.lowering.views import Address, View

Record = list[int | Address]


@dataclass(slots=True)
class Sweep:
    """A loop nest. Calls share out `items` indices of one axis, in multiples of `unit`."""

    kernel: Kernel
    record: Record
    views: Sequence[View]  # the target first
    items: int
    unit: int
    cycles: float
    origin: tuple[str, ...] = ()


class Argument(NamedTuple):
    """An image that a kernel takes. Unless `group_stride` is given, its channels follow the target's."""

    view: View
    group_stride: int | None = None
    planar: bool = False  # read a channel at a time, even if channels are adjacent


@dataclass(slots=True)
class Stage:
    """An image kernel. Calls share out its images, its rows and groups of its channels."""

    kernel: ImageKernel
    lanes: int
    target: View
    channels: int  # that the kernel walks over
    operands: Sequence[View]
    sources: Sequence[Argument]  # the first is the image that the window slides over
    constants: Sequence[Argument] = ()
    words: Sequence[int] = ()
    window: Window | None = None  # None if any source row may feed any target row
    groups: int = 1  # that the operator itself has
    channel_unit: int = 0  # a group may be any multiple of this many channels; 0 if they cannot be divided
    cycles: float = 0
    multiply_adds: int = 0
    siblings: Sequence["Stage"] = ()  # compute other pixels of the same tensor, and have no more rows
    origin: tuple[str, ...] = ()

    @property
    def views(self) -> list[View]:
        own = [self.target, *self.operands, *[arg.view for arg in (*self.sources, *self.constants)]]
        return own + [view for sibling in self.siblings for view in sibling.views]

    @property
    def source(self) -> View:
        return self.sources[0].view

    @property
    def channelwise(self) -> bool:
        return self.sources[0].group_stride is None

    @property
    def rows(self) -> Slide:
        return (self.window or POINTWISE).rows

    @property
    def pointwise(self) -> bool:
        return self.window == POINTWISE

    def record(self, group_channels: int, source: View | None = None, target: View | None = None) -> Record:
        """`source` and `target` replace the stage's own, when those live in scratch."""
        channels, width = int(self.channels), int(self.target.shape[3])
        first = Argument(source, 0) if source else self.sources[0]
        written = Argument(target, 0) if target else Argument(self.target)
        if self.groups > 1:
            group_channels, written = channels // self.groups, Argument(written.view)
            first = first._replace(group_stride=first.view.step(1, first.view.shape[1] // self.groups))
        elif not self.kernel.epilogue.tail:
            channels += -channels % self.lanes
        images = [written, *map(Argument, self.operands), first, *self.sources[1:]]
        flat = self.pointwise and rows_follow_on([image.view for image in images], width)
        window, (source_height, source_width) = self.window or POINTWISE, self.source.shape[2:]
        top, left = window.rows.before, window.columns.before
        record: Record = [
            *Extents(
                width, channels, group_channels or channels, int(flat), source_height, source_width, top, left
            )
        ]
        for view, group_stride, planar in (*images, *self.constants):
            image, channel, row, _ = view.strides
            in_vectors = view.blocked is None and _channels_adjacent(view) and not planar
            block = self.lanes if in_vectors else channel
            group = view.step(1, group_channels) if group_stride is None else group_stride
            record += view.address, image, group, block, row, pixel_stride_of(view)  # the kernels' Strides
        return [*record, *self.words]


Operation = Sweep | Stage
POINTWISE = Window()


def pixel_stride_of(view: View) -> int:
    """In an image one pixel wide, the next pixel is the one below."""
    return view.strides[2 if view.shape[3] == 1 and fixed(view.shape[3]) else 3]


def _channels_adjacent(view: View) -> bool:
    return fixed(view.strides[1]) == 1 or fixed(view.shape[1]) == 1


def rows_follow_on(views: Sequence[View], width: int) -> bool:
    return all(view.strides[2] == int(width) * pixel_stride_of(view) for view in views)


def image_layout(view: View, lanes: int) -> Layout | None:
    """How a kernel can address a view of rank 4. A block of 1 means planes, which only convolution reads."""
    pixel_stride = fixed(pixel_stride_of(view))
    if view.blocked is not None:
        return Layout(view.block, pixel_stride) if view.blocked == 1 and view.block % lanes == 0 else None
    if _channels_adjacent(view):
        return Layout(lanes, pixel_stride)
    return Layout(0 if view.strides[1] == 0 else 1, pixel_stride)


def vector_count(view: View, lanes: int) -> int:
    batch, channels, height, width = map(int, view.shape)
    return batch * math.ceil(channels / lanes) * height * width
