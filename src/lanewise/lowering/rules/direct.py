"""The stage that multiplies: a convolution by the direct method, with its tile and its packed weights."""

import math

from lanewise.graph.window import POINTWISE, Window
from lanewise.kernels.convolution import Convolution, ConvolutionArguments
from lanewise.kernels.formats.format import Format
from lanewise.kernels.support.panels import BlockLoop
from lanewise.lowering.calls import Stage
from lanewise.lowering.filters import Filters, panels
from lanewise.lowering.images import layout_of, rows_follow_on
from lanewise.lowering.rules.stages import Destination, PlacedNode, channel_unit, new_stage, window_spec
from lanewise.lowering.tiles import convolution_tiles
from lanewise.lowering.views import View, blocked_view
from lanewise.shapes.sizes import Dim, ceil_div, fixed, round_up, specialise
from lanewise.targets import CACHE_LINE
from lanewise.tuning import costs

_PREFETCHING_PIXELS = 49  # a call seldom covers fewer, so the next panel is fetched within so many
_UNROLLED_PRODUCTS = 96  # for a block of input channels; more would only take longer to compile
_NEAR_TERMS = 1024  # in a filter, if a wide panel is to stay in the nearest caches


def direct(
    placed: PlacedNode,
    format: Format,
    input: View,
    destination: Destination,
    window: Window,
    filters: Filters,
) -> Stage:
    format, lanes = format.variant_for(filters.weights), placed.target.lanes
    kernel, stage = product_stage(placed, format, input, destination, window, filters.depth, filters.groups)
    arguments = ConvolutionArguments(
        weights=panels(filters, format, kernel.window, kernel.input.block, lanes, kernel.vectors),
        depth=format.padded_depth(filters.depth, lanes),
        zero=(filters.zero,) if filters.zero else (),
    )
    return stage._replace(arguments=arguments)


def product_stage(
    placed: PlacedNode,
    format: Format,
    input: View,
    destination: Destination,
    window: Window,
    depth: Dim,
    groups: int = 1,
    panel: int = 0,
) -> tuple[Convolution, Stage]:
    """Without its arguments. `panel` is the channels in each, if the weights are in panels already."""
    lanes, output, product = placed.target.lanes, destination.view, format.product
    _, channels, height, width = output.shape
    terms = depth * window.rows.taps * window.columns.taps
    if isinstance(depth, int):  # only a run-time matrix has an open depth, and that is never padded
        depth = format.padded_depth(depth, lanes)
    layout, epilogue = layout_of(input, lanes), destination.epilogue(lanes, groups)
    if not layout.block or fixed(depth) is None:
        layout = layout._replace(block=product.depth)

    flat = window == POINTWISE and rows_follow_on([input, output, *destination.operands], width)
    run = fixed(width * height if flat else width)  # of pixels that tiles cover without a break
    outputs = channels // groups if epilogue.tail else round_up(channels // groups, lanes)
    strided = layout.pixel_stride is None
    pixels = min(fixed(height * width) or _PREFETCHING_PIXELS, _PREFETCHING_PIXELS)
    if panel:
        tiles = convolution_tiles(placed.target, format, panel, None, strided)
        tiles = {tile: cost for tile, cost in tiles.items() if tile.vectors * lanes == panel}
    else:
        stays_near = terms <= _NEAR_TERMS and pixels == _PREFETCHING_PIXELS
        tiles = convolution_tiles(placed.target, format, specialise(outputs), run, strided, stays_near)
    tiling, vectors = placed.chooser.pick("tile", tiles, costs.SHARING_MARGIN)
    if not flat and run is not None:
        tiling = tiling._replace(singles=False)

    lines = ceil_div(min(layout.block, depth) * vectors * lanes * product.weight.itemsize, CACHE_LINE)
    products = ceil_div(min(layout.block, depth), product.depth) * tiling.large * vectors
    unrolls = products <= _UNROLLED_PRODUCTS or format.must_unroll or placed.target.multiplies_by_lane
    loop = BlockLoop(
        last_block=specialise(depth % layout.block) if unrolls else None,
        has_whole_blocks=not unrolls or depth >= layout.block,
        prefetches=0
        if run == 1 or layout.block == 1
        else specialise(ceil_div(lines, ceil_div(pixels, tiling.large))),
    )
    kernel = Convolution(
        format=format,
        window=window_spec(window),
        input=layout,
        epilogue=epilogue,
        tiling=tiling,
        vectors=vectors,
        last_panel=specialise(outputs % (vectors * lanes)),
        loop=loop,
    )
    work = terms * format.cycles() / product.depth
    return kernel, new_stage(kernel, input, destination, window, lanes, work)._replace(
        mixes_channels=True,
        groups=groups,
        channel_unit=channel_unit(vectors * lanes, output, *destination.operands) if groups == 1 else 0,
        product=product,
        multiply_adds=math.prod(output.shape) * terms,
    )


def prologue(format: Format, input: View, filters: Filters, lanes: int) -> Stage:
    """The stage that converts an image for the format's product with these filters."""
    kernel, arguments, channels = format.prologue(layout_of(input, lanes), filters.depth, lanes)
    (batch, _, height, width), layout = input.shape, kernel.epilogue.output
    output = blocked_view((batch, filters.groups * channels, height, width), 1, layout.block, layout.dtype)
    work = format.overheads.input_vector - costs.STORE
    return new_stage(kernel, input, Destination(output), POINTWISE, lanes, work)._replace(
        arguments=arguments, mixes_channels=True, groups=filters.groups, channel_unit=0, is_prologue=True
    )
