"""Image operators as stages: the choice of kernel, tile and weight packing for views that suit kernels."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from lanewise.graph.expression import IDENTITY, Expression
from lanewise.graph.node import FLOAT, Array, Node
from lanewise.graph.sizes import ceil_div, fixed, round_up
from lanewise.graph.window import Slide, Window
from lanewise.kernels.channelwise import Channelwise, Pixelwise
from lanewise.kernels.convolution import CACHE_LINE, Convolution
from lanewise.kernels.image import Epilogue, ImageKernel, Layout
from lanewise.kernels.planes import PLANES, Replane
from lanewise.kernels.resample import Resampling
from lanewise.kernels.selection import Pick, Selection
from lanewise.lowering.operations import (
    POINTWISE,
    Argument,
    Stage,
    image_layout,
    rows_follow_on,
    vector_count,
)
from lanewise.lowering.packing import panels, table_view
from lanewise.lowering.sweeps import expression_cycles
from lanewise.lowering.tiling import channelwise_tile, convolution_tile, fits_in_registers
from lanewise.lowering.views import View
from lanewise.targets import Target

_LONGEST_UNROLLED_POOL = 16
_MANY_PIXELS = 49  # that a call can be counted on to cover, if the image has them


class Result(NamedTuple):
    """Where a stage's values go, and through which expression. Operands have the view's shape."""

    view: View
    expression: Expression = IDENTITY
    operands: tuple[View, ...] = ()

    def rearranged(self, order: Sequence[int]) -> "Result":
        return Result(
            self.view.transposed(order), self.expression, tuple([o.transposed(order) for o in self.operands])
        )


def layout_of(view: View, lanes: int) -> Layout:
    layout = image_layout(view, lanes)
    assert layout is not None
    return layout


def epilogue_for(result: Result, lanes: int, groups: int = 1, *also_accessed: View) -> Epilogue:
    views = (result.view, *result.operands, *also_accessed)
    roomy = groups == 1 and all(view.padded or not layout_of(view, lanes).block for view in views)
    tail = 0 if roomy else int(result.view.shape[1]) // groups % lanes
    operands = tuple([layout_of(view, lanes) for view in result.operands])
    return Epilogue(layout_of(result.view, lanes), result.expression, operands, tail)


def _stage(kernel: ImageKernel, result: Result, lanes: int, work: float, *sources: Argument) -> Stage:
    """`work` is the cycles that a vector of results takes before its epilogue."""
    cycles = vector_count(result.view, lanes) * (work + 1 + expression_cycles(result.expression))
    return Stage(kernel, lanes, result.view, result.view.shape[1], result.operands, sources, cycles=cycles)


def _channel_unit(unit: int, *views: View) -> int:
    return math.lcm(unit, *[view.block for view in views])


def channel_stage(
    kernel: ImageKernel, source: View, result: Result, window: Window | None, lanes: int, work: float
) -> Stage:
    """A stage that keeps channels apart."""
    stage = _stage(kernel, result, lanes, work, Argument(source))
    stage.window, stage.channel_unit = window, _channel_unit(lanes, source, result.view, *result.operands)
    return stage


def window_spec(window: Window) -> Window:
    """The window as a kernel knows it: with bounds of the padding, which a dynamic size can change."""
    if window == POINTWISE:
        return POINTWISE

    def bound(slide: Slide, pad: int) -> int:
        return max(int(pad), 0 if fixed(pad) is not None else slide.span - 1)

    rows, columns = window.rows, window.columns
    padded = int(bound(rows, rows.before) + bound(rows, rows.after) > 0)
    return Window(
        rows._replace(before=padded, after=padded),
        columns._replace(before=bound(columns, columns.before), after=bound(columns, columns.after)),
    )


def convolution(
    source: View,
    result: Result,
    window: Window,
    groups: int,
    weights: tuple[Node, Node] | View,
    target: Target,
) -> Stage:
    """`weights` are the filters and bias to pack, or a matrix for each image that is in panels already."""
    lanes, spec = target.lanes, window_spec(window)
    depth = source.shape[1] if isinstance(weights, View) else weights[0].shape[1]
    _, channels, height, width = result.view.shape
    layout, epilogue = layout_of(source, lanes), epilogue_for(result, lanes, groups)
    if not layout.block or fixed(depth) is None:
        layout = layout._replace(block=1)
    flat = window == POINTWISE and rows_follow_on([source, result.view, *result.operands], width)
    run = fixed(width * height if flat else width)
    outputs = int(channels) // groups if epilogue.tail else round_up(int(channels) // groups, lanes)
    if isinstance(weights, View):
        vectors = weights.block // lanes
        tiling, _ = convolution_tile(target, weights.block, None, layout.pixel_stride is None)
        packed = Argument(weights)
    else:
        tiling, vectors = convolution_tile(target, outputs, run, layout.pixel_stride is None)
        packed = panels(*weights, groups, layout.block, lanes, vectors)
    if not flat and run is not None:
        tiling = tiling._replace(singles=False)
    lines = ceil_div(min(layout.block, depth) * vectors * lanes, CACHE_LINE)
    tiles = ceil_div(min(fixed(height * width) or _MANY_PIXELS, _MANY_PIXELS), tiling.large)
    kernel = Convolution(
        spec, layout, epilogue, tiling, vectors, outputs % (vectors * lanes), int(depth % layout.block),
        has_blocks=depth >= layout.block, has_bias=not isinstance(weights, View),
        prefetches=0 if run == 1 or layout.block == 1 else ceil_div(lines, tiles),
    )  # fmt: skip
    products = int(depth) * window.rows.taps * window.columns.taps
    stage = _stage(kernel, result, lanes, products / 2, Argument(source, 0, planar=layout.block == 1))
    stage.constants, stage.words = [packed], [depth // layout.block]
    stage.window, stage.groups = window, groups
    stage.channel_unit = _channel_unit(vectors * lanes, result.view, *result.operands) if groups == 1 else 0
    stage.multiply_adds = math.prod(map(int, result.view.shape)) * products
    return stage


def channelwise(
    source: View,
    result: Result,
    window: Window,
    reducer: tuple[Node, Node] | Literal["max", "sum"],
    target: Target,
) -> Stage:
    """A depthwise convolution with these filters and bias, or a pool."""
    lanes, taps = target.lanes, window.rows.taps * window.columns.taps
    columns, pools = window.columns.taps, isinstance(reducer, str)
    unroll = columns <= _LONGEST_UNROLLED_POOL if pools else fits_in_registers(target, columns)
    tiling = channelwise_tile(target, columns if unroll and not pools else 1, fixed(result.view.shape[3]))
    if tiling.singles and not result.view.padded:  # a lone kernel on a caller's array can afford more code
        tiling = tiling._replace(small=tiling.large - 1, short=tiling.small)
    kernel = Channelwise(
        reducer if isinstance(reducer, str) else "depthwise", window_spec(window), layout_of(source, lanes),
        epilogue_for(result, lanes, 1, source), tiling, unroll,
    )  # fmt: skip
    stage = channel_stage(kernel, source, result, window, lanes, taps * 0.6)
    if not isinstance(reducer, str):
        stage.constants = [panels(*reducer, 1, 1, lanes, 1)]
        stage.multiply_adds = math.prod(map(int, result.view.shape)) * taps
    return stage


def pixelwise(source: View, result: Result, lanes: int) -> Stage:
    kernel = Pixelwise(layout_of(source, lanes), epilogue_for(result, lanes, 1, source))
    return channel_stage(kernel, source, result, POINTWISE, lanes, 0.5)


def replane(target: View, source: View, lanes: int) -> Stage | None:
    """A copy as a stage, if it goes between planes and blocks that could live in scratch."""
    planes, blocks = (target, source) if source.padded else (source, target)
    if len(target.shape) != 4 or not (blocks.padded and blocks.blocked == 1 and fixed(target.shape[1])):
        return None
    if image_layout(planes, lanes) != PLANES or not image_layout(blocks, lanes):
        return None
    if source.shape != target.shape or not source.dtype == target.dtype == FLOAT:
        return None
    kernel = Replane(layout_of(source, lanes), epilogue_for(Result(target), lanes, 1, source))
    return channel_stage(kernel, source, Result(target), POINTWISE, lanes, 1.5)


def row_mover(view: View, lanes: int) -> Stage:
    """Copies rows within a buffer that is blocked like `view`."""
    layout = Layout(view.block, view.block)
    kernel = Pixelwise(layout, Epilogue(layout))
    return Stage(kernel, lanes, view, view.shape[1], (), [Argument(view)], window=POINTWISE)


def resampling(source: View, result: Result, places: Sequence[Array], linear: bool, lanes: int) -> Stage:
    kernel = Resampling(linear, layout_of(source, lanes), epilogue_for(result, lanes, 1, source))
    stage = channel_stage(kernel, source, result, None, lanes, 4 if linear else 1)
    for axis in places:
        entries = np.stack([np.floor(axis), np.ceil(axis), axis], axis=1).astype(np.int32)
        entries[:, 2] = (axis % 1).astype(np.float32).view(np.int32)
        stage.constants = [*stage.constants, Argument(table_view(entries), 0)]
    return stage


def selection(sources: Sequence[View], result: Result, picks: Sequence[Pick], lanes: int) -> Stage:
    layouts = tuple([layout_of(view, lanes) for view in sources])
    readable = tuple([round_up(view.shape[1], lanes) if view.padded else view.shape[1] for view in sources])
    kernel = Selection(tuple(picks), layouts, readable, epilogue_for(result, lanes))
    stage = _stage(kernel, result, lanes, 1.5, *[Argument(view, 0) for view in sources])
    stage.window = POINTWISE
    return stage
