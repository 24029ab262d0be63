"""MediaPipe's custom operators. Their options are the bytes of C structs."""

import struct
from dataclasses import replace

from lanewise.errors import ModelError, UnsupportedError
from lanewise.graph import coordinates
from lanewise.graph.coordinates import ResizeAxis
from lanewise.graph.expression import X, Y, Z, call
from lanewise.graph.node import FLOAT, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.spatial import Pool
from lanewise.graph.operators.tables import COLUMN, ROW, Tabulated, floor, parameters
from lanewise.importers.compositions.peaks import first_peaks
from lanewise.importers.compositions.resizing import TO_NHWC, Resizing
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules
from lanewise.importers.tflite import spatial
from lanewise.importers.tflite.arithmetic import activated
from lanewise.shapes.sizes import Shape

RULES = Rules()
_STRIDES = ("Padding", "StrideW", "StrideH")
_POOLING = (*_STRIDES, "FilterWidth", "FilterHeight", "FusedActivationFunction")
_INDEX_FRACTION = 0.1  # MediaPipe adds it, so that an index stored as a float truncates safely


def _with_options(op: Operation, names: tuple[str, ...]) -> Operation:
    """As a builtin operator has them. Only the paddings are numbered otherwise."""
    stored, layout = op.array("custom").tobytes(), struct.Struct(f"<{len(names)}i")
    if len(stored) < layout.size:
        raise ModelError(f"expected {layout.size} bytes of options, found {len(stored)}")
    options = dict(zip(names, layout.unpack_from(stored), strict=True))
    return replace(op, attributes=options | {"Padding": options["Padding"] - 1})


@RULES.add("CUSTOM 'Convolution2DTransposeBias'", needs_value=(1, 2))
def transposed_convolution(op: Operation, x: Node, weight: Node, bias: Node) -> Node:
    op = _with_options(op, _STRIDES)
    strides = op.integer("StrideH"), op.integer("StrideW")
    axes = zip(spatial.image_of(x).shape[2:], strides, spatial.filter_size(weight), strict=True)
    size = [extent * stride + (0 if spatial.is_same(op) else taps - stride) for extent, stride, taps in axes]
    return spatial.spread(op, x, weight, bias, tuple(size))


@RULES.add("CUSTOM 'MaxPoolingWithArgmax2D'")
def max_pool(op: Operation, x: Node) -> list[Node]:
    """An index counts the cells of its own window, row by row. As in XNNPACK, the leftmost wins a tie."""
    op, image = _with_options(op, _POOLING), spatial.image_of(x)
    window = spatial.pool_window(op, image)
    peaks, width = Pool("max", window)(image), window.columns.taps
    cells = first_peaks(
        image, peaks, window, lambda cell: constant(cell[0] * width + cell[1], FLOAT), by_columns=True
    )
    return [TO_NHWC(activated(op, peaks)), TO_NHWC(Map(X + _INDEX_FRACTION)(cells))]


def _cells(size: Shape, taps: Shape) -> Node:
    """The number of each pixel within its window."""
    rows, columns = parameters(2)
    cell = (ROW - floor(ROW / rows) * rows) * columns + (COLUMN - floor(COLUMN / columns) * columns)
    return Tabulated(cell, taps, (1, 1, *size), FLOAT, columns=size[1])()


@RULES.add("CUSTOM 'MaxUnpooling2D'")
def max_unpool(op: Operation, x: Node, indices: Node) -> Node:
    """Each pixel fills its window, and is kept only in the cell that its index names."""
    op = _with_options(op, _POOLING)
    taps = op.integer("FilterHeight"), op.integer("FilterWidth")
    if taps != (op.integer("StrideH"), op.integer("StrideW")):
        raise UnsupportedError(f"the strides must equal the filter's size, {taps}")
    if x.shape != indices.shape:
        raise ModelError(f"values of shape {x.shape} cannot have indices of shape {indices.shape}")
    extents = spatial.image_of(x).shape[2:]
    axes = [ResizeAxis(extent, extent * count, count) for extent, count in zip(extents, taps, strict=True)]
    resizing = Resizing(coordinates.TF_HALF_PIXEL_FOR_NN, floor)
    values, named = (resizing.image(spatial.image_of(tensor), *axes) for tensor in (x, indices))
    cells = _cells(values.shape[2:], taps)
    return TO_NHWC(Map(call("where", call("equal", call("floor", Y), Z), X, 0))(values, named, cells))
