"""Functions that only move values, and so keep every bit."""

from lanewise.errors import InputError
from lanewise.graph.node import Array, Node
from lanewise.graph.operators.arrays import (
    ArrayLayout,
    BatchToSpace,
    FromLayout,
    Im2Col,
    SpaceToBatch,
    ToLayout,
)
from lanewise.graph.operators.movement import Reshape
from lanewise.ops import arguments, layouts
from lanewise.ops.arguments import Padding, Pair, Sides
from lanewise.ops.convolutions import filter_shape
from lanewise.ops.running import Runner
from lanewise.shapes.sizes import specialise, unfixed


def convert_layout(
    x: Array,
    source: str,
    target: str,
    channels: int | None = None,
    *,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """`x`, which is in layout `source`, in layout `target`."""
    return _conversions.run(x, out, threads, source, target, channels)


@Runner
def _conversions(x: Node, source: str, target: str, channels: int | None) -> Node:
    layouts.named(source, "source")
    return ToLayout(layouts.named(target, "target"))(layouts.image(x, source, channels))


def pack_depthwise_weights(
    weight: Array,
    order: str,
    block: int | None = None,
    *,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """(C, 1, kh, kw) as "HWK", (kh, kw, C), or as "indirect", (ceil(C / block), kw, kh, block)."""
    return _packings.run(arguments.floats("weight", weight), out, threads, order, block)


@Runner
def _packings(weight: Node, order: str, block: int | None) -> Node:
    channels = filter_shape(weight.shape, "channels, 1", depthwise=True)[0]
    layout = ArrayLayout(arguments.chosen("order", order, {"HWK": "NHWC", "indirect": "NCWHc"}))
    if layout.blocked:
        layout = layout._replace(block=arguments.whole("block", block, 1, 256))
    packed = ToLayout(layout)(FromLayout(ArrayLayout("CNHW"), specialise(channels))(weight))
    return Reshape(packed.shape[1:])(packed)


def space_to_batch(
    x: Array,
    block: Pair,
    padding: Sides = 0,
    layout: str = "NHWC",
    *,
    channels: int | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Image `(by * block_w + bx) * N + n` of the result holds the pixels at offset (by, bx) of image n."""
    return _splits.run(x, out, threads, block, padding, layout, channels)


def pad(
    x: Array,
    padding: Sides,
    layout: str = "NHWC",
    *,
    channels: int | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """Zeros around each image."""
    return _splits.run(x, out, threads, 1, padding, layout, channels)


@Runner
def _splits(x: Node, block: Pair, padding: Sides, layout: str, channels: int | None) -> Node:
    x, cell = layouts.image(x, layout, channels), arguments.pair("block", block)
    rows, columns = widths = arguments.widths("padding", padding)
    height, width = x.shape[2] + sum(rows), x.shape[3] + sum(columns)
    if height % cell[0] or width % cell[1]:
        raise InputError(f"block {block} does not divide x with its padding, {height}x{width} pixels")
    return SpaceToBatch(layouts.named(layout), cell, widths)(x)


def batch_to_space(
    x: Array,
    block: Pair,
    crops: Sides = 0,
    layout: str = "NHWC",
    *,
    channels: int | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """The inverse of `space_to_batch`."""
    return _joins.run(x, out, threads, block, crops, layout, channels)


@Runner
def _joins(x: Node, block: Pair, crops: Sides, layout: str, channels: int | None) -> Node:
    x, cell = layouts.image(x, layout, channels), arguments.pair("block", block)
    rows, columns = widths = arguments.widths("crops", crops)
    height, width, phases = x.shape[2] * cell[0], x.shape[3] * cell[1], cell[0] * cell[1]
    if x.shape[0] % phases:
        raise InputError(f"block {block} needs a multiple of {phases} images, but x has {x.shape[0]}")
    if sum(rows) >= height or sum(columns) >= width:
        raise InputError(f"crops {crops} leave nothing of {height}x{width} pixels")
    return BatchToSpace(layouts.named(layout), cell, widths)(x)


def im2col(
    x: Array,
    kernel: Pair,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    start: int = 0,
    count: int | None = None,
    layout: str = "NHWC",
    *,
    channels: int | None = None,
    out: Array | None = None,
    threads: int | None = None,
) -> Array:
    """(N, count, kh * kw * C): what the window covers at `count` output pixels, row by row from `start`."""
    return _patches.run(x, out, threads, kernel, stride, padding, dilation, start, count, layout, channels)


@Runner
def _patches(
    x: Node,
    kernel: Pair,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    start: int,
    count: int | None,
    layout: str,
    channels: int | None,
) -> Node:
    x, taps = layouts.image(x, layout, channels), arguments.pair("kernel", kernel)
    window = arguments.fitted("kernel", *arguments.window(taps, stride, padding, dilation), x.shape[2:])
    height, width = window.outputs(*x.shape[2:])
    start = arguments.whole("start", start, 0, height * width)
    left = height * width - start
    return Im2Col(
        window, start, left if count is None else unfixed(arguments.whole("count", count, 0, left))
    )(x)
