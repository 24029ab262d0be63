"""ONNX's operators that read an image at run-time coordinates. Maps work out the taps of one Sample."""

import math
from functools import reduce
from typing import NamedTuple

from lanewise.errors import ModelError
from lanewise.graph.activations import clip
from lanewise.graph.compositions import filled
from lanewise.graph.coordinates import cubic_pieces
from lanewise.graph.expression import Expression, X, Y, Z, argument, call
from lanewise.graph.node import FLOAT, INT32, Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Reshape, Slice, Transpose
from lanewise.graph.operators.sampling import Sample
from lanewise.graph.operators.spatial import Conv
from lanewise.graph.operators.tables import folded, ramp, tensor_of
from lanewise.graph.window import Window, WindowAxis
from lanewise.importers.compositions.decompositions import ADD, MULTIPLY, cast
from lanewise.importers.compositions.shaping import check_table
from lanewise.importers.dtypes import FLOATS, INT64
from lanewise.importers.onnx import spatial
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules
from lanewise.shapes.sizes import Dim, Real, specialise

RULES = Rules()
_TAP_COUNTS = {"linear": 2, "bilinear": 2, "nearest": 1, "cubic": 4, "bicubic": 4}
_CUBIC_COEFFICIENT = -0.75
_SKIPPED = -1
_SAMPLES_NEAR_PIXEL = 5  # an adaptive grid's samples are over half a pixel apart; one more is for rounding


class Taps(NamedTuple):
    """Along one axis, with the shapes that Sample takes. The indices are still floats."""

    indices: Node
    weights: Node


def _sampled(op: Sample, x: Node, rows: Taps, columns: Taps, *images: Node) -> Node:
    return op(
        x, cast(rows.indices, INT32), rows.weights, cast(columns.indices, INT32), columns.weights, *images
    )


def _extent(extent: Dim) -> Node:
    """As an operand, so that all sizes share code. float32 must hold every index below it."""
    check_table(extent)
    return tensor_of([extent], (1, 1, 1, 1), FLOAT)


def _counting(count: Dim, axis: int, first: Real = 0, step: float = 1, rank: int = 4) -> Node:
    check_table(count)
    shape = tuple([count if other == axis else 1 for other in range(rank)])
    return folded(ramp(first, step, shape, FLOAT))


def _within(x: Expression, low: float, high: Expression, inside: Expression, outside: float) -> Expression:
    """NaN is outside."""
    below_high = call("where", call("less_equal", x, high), inside, outside)
    return call("where", call("less_equal", low, x), below_high, outside)


def _reflected(index: Expression, extent: Expression, about_centres: bool) -> Expression:
    period = call("max", (extent - 1) * 2, 1) if about_centres else extent * 2
    phase = call("mod", index, period)
    return call("min", phase, period - phase if about_centres else period - 1 - phase)


def _taps_around(
    places: Node, extent: Dim, count: int, padding: str = "zeros", corners: bool = False
) -> Taps:
    """Those of nearest, linear or cubic interpolation."""
    place, offset, size = X, Y, Z
    if padding != "reflection":  # further out, nothing changes
        place = clip(place, -count, size + count)
    index = call("round" if count == 1 else "floor", place) + offset
    distance = call("abs", place - index)
    if count == 4:
        weight = call("piecewise", distance, 1, *cubic_pieces(distance, _CUBIC_COEFFICIENT))
    else:
        weight = 1 - distance

    if padding == "border":
        index = clip(index, 0, size - 1)
    elif padding == "reflection":
        index = _reflected(index, size, corners)
    operands = places, _counting(count, 1, -((count - 1) // 2)), _extent(extent)
    weights = Map(weight)(*operands) if count > 1 else filled((1, 1, 1, 1), 1)
    return Taps(Map(_within(index, 0, size - 1, index, _SKIPPED))(*operands), weights)


def _crossed(outer: Taps, inner: Taps, inner_extent: Dim) -> Taps:
    """The taps of two adjacent axes that are taken as one."""

    def paired(expression: Expression, a: Node, b: Node, *others: Node) -> Node:
        a, b = Reshape((*a.shape[:2], 1, *a.shape[2:]))(a), Reshape((b.shape[0], 1, *b.shape[1:]))(b)
        pairs = Map(expression)(a, b, *others)
        return Reshape((pairs.shape[0], a.shape[1] * b.shape[2], *pairs.shape[3:]))(pairs)

    index = call("where", call("less", call("min", X, Y), 0), _SKIPPED, X * Z + Y)
    indices = paired(index, outer.indices, inner.indices, _extent(inner_extent))
    return Taps(indices, paired(X * Y, outer.weights, inner.weights))


@RULES.add("GridSample", "com.microsoft.GridSample")
def grid_sample(op: Operation, x: Node, grid: Node) -> Node:
    if x.rank not in (4, 5):
        raise ModelError(f"expected an image or a volume, found shape {x.shape}")
    batch, channels, *extents = x.shape
    if grid.rank != x.rank or (grid.shape[0], grid.shape[-1]) != (batch, len(extents)):
        raise ModelError(f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}")
    count, corners = _TAP_COUNTS[op.choice("mode", *_TAP_COUNTS)], bool(op.integer("align_corners", 0))
    padding = op.choice("padding_mode", "zeros", "border", "reflection")
    in_pixels = Map((X + 1) / 2 * (Y - 1) if corners else ((X + 1) * Y - 1) / 2)
    size = grid.shape[1:-1]

    taps = []
    for axis, extent in enumerate(extents):
        coordinates = Slice(grid.rank - 1, len(extents) - 1 - axis, 1)(grid)
        places = in_pixels(Reshape((batch, 1, math.prod(size[:-1]), size[-1]))(coordinates), _extent(extent))
        taps.append(_taps_around(places, extent, count, padding, corners))
    *slices, rows, columns = taps
    if not slices:
        return _sampled(Sample(), x, rows, columns)
    depth, height, width = extents
    check_table(depth * height)
    image = Reshape((batch, channels, depth * height, width))(x)
    return Reshape((batch, channels, *size))(
        _sampled(Sample(), image, _crossed(slices[0], rows, height), columns)
    )


class Bins(NamedTuple):
    """Each region's, along one axis."""

    starts: Node
    size: Node


def _bins(op: Operation, regions: Node, axis: int) -> Bins:
    """Regions are rows of left, top, right and bottom."""
    modes = ("half_pixel", "output_half_pixel")
    centred = op.version >= 16 and op.choice("coordinate_transformation_mode", *modes) == "half_pixel"
    count = op.integer("output_height" if axis == 2 else "output_width", 1)
    if count < 1:
        raise ModelError(f"cannot divide a region into {count} bins")
    edges = Reshape((regions.shape[0], 4, 1, 1))(regions)
    in_pixels = Map(X * op.number("spatial_scale", 1.0) - 0.5 * centred)
    start, end = (in_pixels(Slice(1, first + (axis == 2), 1)(edges)) for first in (0, 2))
    size = Map((Y - X if centred else call("max", Y - X, 1)) / count)(start, end)
    return Bins(Map(X + Y * Z)(start, _counting(count, axis), size), size)


def _even_taps(bins: Bins, extent: Dim, samples: int, share: float) -> Taps:
    """Two for each sample. One that is over a pixel outside the image has no weight."""
    tap, size = Y, Z
    halves = _counting(2 * samples, 1)
    places = Map(X + (call("floor", Y * 0.5) + 0.5) * Z / samples)(bins.starts, halves, bins.size)
    place, is_second = clip(X, 0, size - 1), call("mod", tap, 2)
    below = call("floor", place)
    index = call("min", below + is_second, size - 1)
    weight = call("where", is_second, place - below, 1 - (place - below)) * share
    operands = places, halves, _extent(extent)
    return Taps(*[Map(_within(X, -1, size, term, 0))(*operands) for term in (index, weight)])


def _adaptive_taps(bins: Bins, extent: Dim) -> Taps:
    """A bin has a sample or so for each pixel, without bound. So each pixel gathers its samples' weights."""
    size = _extent(extent)
    pixels = Map(clip(call("floor", X), 0, Y - 1) + Z)(bins.starts, size, _counting(extent, 1))
    last = Map(call("min", call("max", X + Y, 0) + 1, Z - 1))(bins.starts, bins.size, size)
    indices = Map(call("where", call("less_equal", X, Y), X, Z))(pixels, last, size)

    counts = Map(-call("floor", -X))(bins.size)
    pixel, start, length, count, end = map(argument, range(5))
    first = call("max", call("floor", (pixel - 1 - start) / (length / count) - 0.5), 0)
    shares = []
    for number in range(_SAMPLES_NEAR_PIXEL):
        place = start + (first + number + 0.5) * length / count
        nearness = call("max", 1 - call("abs", clip(place, 0, end - 1) - pixel), 0)
        exists = call("less", first + number, count)
        shares.append(call("where", exists, _within(place, -1, end, nearness / count, 0), 0))
    weights = Map(reduce(Expression.__add__, shares))(pixels, bins.starts, bins.size, counts, size)
    return Taps(indices, weights)


@RULES.add(
    "RoiAlign",
    types=FLOATS | {INT64},
    limits={
        "mode=max and no sampling_ratio": lambda op, operands: (
            op.attributes.get("mode") == "max" and op.integer("sampling_ratio", 0) <= 0
        )
    },
)
def roi_align(op: Operation, x: Node, regions: Node, images: Node) -> Node:
    if x.rank != 4 or regions.rank != 2 or regions.shape[1] != 4 or images.shape != regions.shape[:1]:
        raise ModelError(f"regions {regions.shape} in images {images.shape} do not fit shape {x.shape}")
    averages, samples = op.choice("mode", "avg", "max") == "avg", op.integer("sampling_ratio", 0)
    taps = []
    for axis in (2, 3):
        bins = _bins(op, regions, axis)
        if samples > 0:
            taps.append(_even_taps(bins, x.shape[axis], samples, 1 / samples if averages else 1))
        else:
            taps.append(_adaptive_taps(bins, x.shape[axis]))
    rows, columns = taps
    return _sampled(Sample("sum" if averages else "max"), x, rows, columns, cast(images, INT32))


@RULES.add(
    "DeformConv",
    needs_value=(1, 3),
    limits={"other than two spatial axes": lambda op, operands: operands[1].rank not in (None, 4)},
)
def deformable_convolution(
    op: Operation, x: Node, weight: Node, offsets: Node, bias: Node | None = None, mask: Node | None = None
) -> Node:
    """What each filter cell meets is sampled into a row of its own. An ordinary filter then sums the rows."""
    if x.rank != 4:
        raise ModelError(f"expected an image of rank 4, found shape {x.shape}")
    plain, groups = spatial.convolution_of(op, x, weight), op.integer("offset_group", 1)
    batch, channels, *extents = x.shape
    (height, width), cells = plain.window.outputs(*extents), specialise(math.prod(weight.shape[2:]))
    if groups < 1 or channels % groups:
        raise ModelError(f"{channels} channels do not divide into {groups} offset groups")
    for table, count in ((offsets, 2 * groups * cells), (mask, groups * cells)):
        if table and table.shape != (batch, count, height, width):
            raise ModelError(
                f"expected offsets or a mask of {(batch, count, height, width)}, not {table.shape}"
            )

    def by_cell(table: Node) -> Node:
        return Reshape((batch * groups, *weight.shape[2:], height, width))(table)

    def as_rows(table: Node) -> Node:
        return Reshape((batch * groups, 1, height * cells, width))(Transpose((0, 3, 1, 2, 4))(table))

    taps = []
    for axis, (window_axis, outputs) in enumerate(zip(plain.window, (height, width), strict=True)):
        origins = _counting(outputs, 3 + axis, -window_axis.before, window_axis.stride, rank=5)
        usual = ADD(origins, _counting(window_axis.taps, 1 + axis, 0, window_axis.dilation, rank=5))
        places = ADD(by_cell(Slice(1, axis, groups * cells, 2)(offsets)), usual)
        taps.append(_taps_around(as_rows(places), extents[axis], 2))
    rows, columns = taps
    if mask:
        rows = rows._replace(weights=MULTIPLY(rows.weights, as_rows(by_cell(mask))))

    met = _sampled(Sample(), Reshape((batch * groups, channels // groups, *extents))(x), rows, columns)
    summing = Conv(Window(rows=WindowAxis(cells, cells)), plain.groups)
    filters = Reshape((*weight.shape[:2], cells, 1))(weight)
    image = Reshape((batch, channels, height * cells, width))(met)
    return summing(image, filters, bias or filled(weight.shape[:1], 0))
