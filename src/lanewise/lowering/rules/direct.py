"""The stage that multiplies: a convolution by the direct method, with its tile and its packed weights."""

import math

from lanewise.codegen.products import Product
from lanewise.graph.node import INT16
from lanewise.graph.window import POINTWISE, Window
from lanewise.kernels.convolution import Convolution, ConvolutionArguments
from lanewise.kernels.fixed_point import (
    ScaledConvolution,
    Scaling,
    ScalingArguments,
    scaled_channels,
    scaled_depth,
)
from lanewise.kernels.support.image import WeightsArgument
from lanewise.kernels.support.sums import PanelHeader
from lanewise.lowering.calls import Stage
from lanewise.lowering.filters import Filters, is_scaled, panel_header, panels
from lanewise.lowering.images import layout_of, rows_follow_on
from lanewise.lowering.rules.stages import Destination, PlacedNode, channel_unit, new_stage, window_spec
from lanewise.lowering.tiles import convolution_tiles
from lanewise.lowering.views import View, blocked_view
from lanewise.shapes.sizes import ceil_div, fixed, round_up
from lanewise.targets import CACHE_LINE
from lanewise.tuning import costs

_PREFETCHING_PIXELS = 49  # a call seldom covers fewer, so the next panel is fetched within so many
_UNROLLED_PRODUCTS = 96  # for a block of input channels; more would only take longer to compile
_NEAR_TERMS = 1024  # in a filter, if a wide panel is to stay in the nearest caches


def direct(
    placed: PlacedNode,
    product: Product,
    input: View,
    destination: Destination,
    window: Window,
    filters: Filters | View,
) -> Stage:
    """`filters` are constants to pack, or a matrix for each image that is in panels already."""
    lanes, output = placed.target.lanes, destination.view
    _, channels, height, width = output.shape
    depth, groups = (input.shape[1], 1) if isinstance(filters, View) else (filters.depth, filters.groups)
    scaled = isinstance(filters, Filters) and is_scaled(filters, product)
    terms = depth * window.rows.taps * window.columns.taps
    depth = scaled_depth(depth, lanes, product) if scaled else depth
    layout, epilogue = layout_of(input, lanes), destination.epilogue(lanes, groups)
    if not layout.block or fixed(depth) is None:
        layout = layout._replace(block=product.depth)

    flat = window == POINTWISE and rows_follow_on([input, output, *destination.operands], width)
    run = fixed(width * height if flat else width)  # of pixels that tiles cover without a break
    outputs = channels // groups if epilogue.tail else round_up(channels // groups, lanes)
    strided = layout.pixel_stride is None
    pixels = min(fixed(height * width) or _PREFETCHING_PIXELS, _PREFETCHING_PIXELS)
    if isinstance(filters, View):
        tiles = convolution_tiles(placed.target, product, filters.block, None, strided)
        tiles = {tile: cost for tile, cost in tiles.items() if tile.vectors * lanes == filters.block}
    else:
        stays_near = terms <= _NEAR_TERMS and pixels == _PREFETCHING_PIXELS
        tiles = convolution_tiles(placed.target, product, int(outputs), run, strided, stays_near)
    tiling, vectors = placed.chooser.pick("tile", tiles, costs.SHARING_MARGIN)
    if not flat and run is not None:
        tiling = tiling._replace(singles=False)

    lines = ceil_div(min(layout.block, depth) * vectors * lanes * product.weight.itemsize, CACHE_LINE)
    spec = window_spec(window)
    header = PanelHeader(bias=False) if isinstance(filters, View) else panel_header(filters, product, spec)
    products = ceil_div(min(layout.block, depth), product.depth) * tiling.large * vectors
    unrolls = products <= _UNROLLED_PRODUCTS or header.offsets or placed.target.multiplies_by_lane
    kernel = (ScaledConvolution if scaled else Convolution)(
        product=product,
        window=spec,
        input=layout,
        epilogue=epilogue,
        tiling=tiling,
        vectors=vectors,
        last_panel=int(outputs % (vectors * lanes)),
        last_block=int(depth % layout.block) if unrolls else None,
        has_blocks=not unrolls or depth >= layout.block,
        header=header,
        prefetches=0 if run == 1 or layout.block == 1 else ceil_div(lines, ceil_div(pixels, tiling.large)),
    )
    if isinstance(filters, View):
        image_stride, panel_stride = (stride * filters.dtype.itemsize for stride in filters.strides[:2])
        weights, zero = WeightsArgument(filters.address, panel_stride // vectors, image_stride), None
    else:
        weights, zero = panels(filters, product, header, layout.block, lanes, vectors), filters.zero
    return new_stage(
        kernel, input, destination, window, lanes, terms * product.cycles / product.depth
    )._replace(
        arguments=ConvolutionArguments(weights=weights, depth=depth, zero=(zero,) if zero else ()),
        mixes_channels=True,
        groups=groups,
        channel_unit=channel_unit(vectors * lanes, output, *destination.operands) if groups == 1 else 0,
        product=product,
        multiply_adds=math.prod(output.shape) * terms,
    )


def scaling(input: View, filters: Filters, product: Product, lanes: int) -> Stage:
    """The stage that makes a float image ready for 16-bit products with these filters."""
    batch, _, height, width = input.shape
    channels = filters.groups * scaled_channels(filters.depth, lanes)
    destination = Destination(blocked_view((batch, channels, height, width), 1, 2 * lanes, INT16))
    blocks, rest = divmod(filters.depth, 2 * lanes)
    kernel = Scaling(layout_of(input, lanes), destination.epilogue(lanes), rest, product)
    work = costs.scaling(product) - costs.STORE
    return new_stage(kernel, input, destination, POINTWISE, lanes, work)._replace(
        arguments=ScalingArguments(blocks),
        mixes_channels=True,
        groups=filters.groups,
        channel_unit=0,
        is_prologue=True,
    )
