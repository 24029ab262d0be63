"""Functions that only move values, and so keep every bit."""

from functools import partial

from lanewise.errors import InputError
from lanewise.graph.node import Array
from lanewise.lowering.views import Buffer, View, dense_strides
from lanewise.ops import arguments, layouts, rearranging
from lanewise.ops.arguments import Padding, Pair, Sides
from lanewise.ops.convolutions import filter_shape
from lanewise.ops.layouts import ArrayLayout
from lanewise.ops.running import Runner, Work
from lanewise.shapes.sizes import Shape, unfixed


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
def _conversions(shape: Shape, source: str, target: str, channels: int | None) -> Work:
    old, new = layouts.named(source, "source"), layouts.named(target, "target")
    return _conversion(old, new, old.extents(shape, channels))


def _conversion(old: ArrayLayout, new: ArrayLayout, extents: Shape) -> Work:
    views, spare = (new.view("output", extents), old.view("input", extents)), new.spare(extents[1])
    return Work(
        new.array_shape(extents), lambda target: rearranging.copy_channels(*views, spare, target.lanes)
    )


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
def _packings(shape: Shape, order: str, block: int | None) -> Work:
    channels, _, height, width = filter_shape(shape, "channels, 1", depthwise=True)
    layout = ArrayLayout(order, arguments.chosen("order", order, {"HWK": "NHWC", "indirect": "NCWHc"}))
    if layout.blocked:
        layout = layout._replace(block=arguments.whole("block", block, 1, 256))
    work = _conversion(layouts.named("NCHW"), layout, (1, channels, unfixed(height), unfixed(width)))
    return work._replace(shape=work.shape[1:])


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
def _splits(shape: Shape, block: Pair, padding: Sides, layout_name: str, channels: int | None) -> Work:
    layout, blocks = layouts.named(layout_name), arguments.pair("block", block)
    batch, channels, height, width = extents = layout.extents(shape, channels)
    rows, columns = widths = arguments.widths("padding", padding)
    height, width = height + sum(rows), width + sum(columns)
    if height % blocks[0] or width % blocks[1]:
        raise InputError(f"block {block} does not divide x with its padding, {height}x{width} pixels")
    split = batch * blocks[0] * blocks[1], channels, height // blocks[0], width // blocks[1]
    pair = rearranging.SpaceAndBatch(
        layout.view("input", extents), layout.view("output", split), blocks, widths
    )
    return Work(layout.array_shape(split), partial(pair.to_batch, layout.spare(channels)))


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
def _joins(shape: Shape, block: Pair, crops: Sides, layout_name: str, channels: int | None) -> Work:
    layout, blocks = layouts.named(layout_name), arguments.pair("block", block)
    batch, channels, height, width = split = layout.extents(shape, channels)
    rows, columns = widths = arguments.widths("crops", crops)
    height, width, phases = height * blocks[0], width * blocks[1], blocks[0] * blocks[1]
    if batch % phases:
        raise InputError(f"block {block} needs a multiple of {phases} images, but x has {batch}")
    if sum(rows) >= height or sum(columns) >= width:
        raise InputError(f"crops {crops} leave nothing of {height}x{width} pixels")
    extents = batch // phases, channels, height - sum(rows), width - sum(columns)
    pair = rearranging.SpaceAndBatch(
        layout.view("output", extents), layout.view("input", split), blocks, widths
    )
    return Work(layout.array_shape(extents), partial(pair.to_space, layout.spare(channels)))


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
    shape: Shape,
    kernel: Pair,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    start: int,
    count: int | None,
    layout_name: str,
    channels: int | None,
) -> Work:
    layout, taps = layouts.named(layout_name), arguments.pair("kernel", kernel)
    source = layout.view("input", layout.extents(shape, channels))
    window = arguments.fitted("kernel", *arguments.window(taps, stride, padding, dilation), source.shape[2:])
    height, width = window.outputs(*source.shape[2:])
    start = arguments.whole("start", start, 0, height * width)
    left = height * width - start
    count = left if count is None else arguments.whole("count", count, 0, left)
    matrices = source.shape[0], count, taps[0] * taps[1] * source.shape[1]
    result = View(Buffer("output", 0), matrices, dense_strides(matrices))
    return Work(matrices, lambda target: [rearranging.patches(result, source, window, start, target.lanes)])
