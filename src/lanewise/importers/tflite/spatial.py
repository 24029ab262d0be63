"""TFLite's convolutions, pools and resizing, each between a Transpose from NHWC and one back."""

from dataclasses import replace

from lanewise.errors import ModelError
from lanewise.graph.compositions import average_pool
from lanewise.graph.coordinates import ResizeAxis, round_half_up, tflite_coordinates
from lanewise.graph.expression import X, call
from lanewise.graph.node import FLOAT, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Broadcast, Transpose
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool
from lanewise.graph.operators.tables import floor
from lanewise.graph.window import Window, WindowAxis
from lanewise.importers.compositions import shaping, volumes
from lanewise.importers.compositions.decompositions import SQUARE, cast
from lanewise.importers.compositions.quantisation import QuantParams
from lanewise.importers.compositions.resizing import TO_NCHW, TO_NHWC, Resizing
from lanewise.importers.compositions.shaping import integers
from lanewise.importers.dtypes import FLOATS, NARROW
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules
from lanewise.importers.tflite.arithmetic import activated, layer_input
from lanewise.importers.tflite.movement import batch_to_space, checked_block, space_to_batch
from lanewise.importers.tflite.operation import Inserted, LiteOperation
from lanewise.shapes.sizes import Dim, Shape, larger, specialise

RULES = Rules()
_ZERO = constant(0, FLOAT)
_LAST_AXIS_FIRST = Transpose((3, 0, 1, 2))
_TO_NCDHW, _VOLUME_FILTERS = Transpose((0, 4, 1, 2, 3)), Transpose((4, 3, 0, 1, 2))


def image_of(x: Node) -> Node:
    if x.rank != 4:
        raise ModelError(f"expected an NHWC image, found shape {x.shape}")
    return TO_NCHW(x)


def is_same(op: Operation) -> bool:
    if op.integer("Padding") not in (0, 1):
        raise ModelError(f"there is no padding mode {op.integer('Padding')}")
    return op.integer("Padding") == 0


def _window_axes(op: Operation, taps: Shape, extents: Shape) -> list[WindowAxis]:
    axes = [
        WindowAxis(size, op.integer(f"Stride{axis}"), op.integer(f"Dilation{axis}Factor", 1))
        for axis, size in zip("DHW"[-len(taps) :], specialise(taps), strict=True)
    ]
    return list(map(WindowAxis.same, axes, extents)) if is_same(op) else axes


def filter_size(weight: Node) -> Shape:
    if weight.rank != 4 or 0 in weight.shape:
        raise ModelError(f"expected weights of rank 4, found shape {weight.shape}")
    return weight.shape[1:3]


def _convolve(op: Operation, image: Node, weight: Node, bias: Node | None, axes: list[WindowAxis]) -> Node:
    channels = specialise(image.shape[1])
    if op.kind == "DEPTHWISE_CONV_2D":
        weight, groups = _LAST_AXIS_FIRST(weight), channels
    else:
        depth = specialise(weight.shape[3])
        groups = 1 if channels % depth else channels // depth  # Conv reports a misfit
        weight = TO_NCHW(weight)
    conv = Conv(Window(*axes), groups)
    return TO_NHWC(activated(op, conv(image, weight, bias or Broadcast(weight.shape[:1])(_ZERO))))


@RULES.add("CONV_2D", "DEPTHWISE_CONV_2D", needs_value=(1, 2))
def convolution(op: LiteOperation, x: Node, weight: Node, bias: Node | None = None) -> Node:
    image = layer_input(op, image_of(x), weight, (1, 2, 3))
    return _convolve(op, image, weight, bias, _window_axes(op, filter_size(weight), image.shape[2:]))


@RULES.add(Inserted.DILATED_CONV, Inserted.DILATED_DEPTHWISE_CONV, needs_value=(1, 2, 3, 4, 5, 6))
def dilated_convolution(
    op: LiteOperation,
    x: Node,
    weight: Node,
    block: Node,
    paddings: Node,
    last_block: Node,
    crops: Node,
    bias: Node | None = None,
) -> Node:
    op = replace(op, kind="CONV_2D" if op.kind == Inserted.DILATED_CONV else "DEPTHWISE_CONV_2D")
    (sizes, pads), (last_sizes, cuts) = checked_block(x, block, paddings), checked_block(x, last_block, crops)
    image = image_of(x)
    inner = _window_axes(op, filter_size(weight), image.shape[2:])

    def as_spelled() -> Node:
        phases = convolution(op, space_to_batch(op, x, block, paddings), weight, bias)
        return batch_to_space(op, phases, last_block, crops)

    if sizes != last_sizes or len(sizes) != 2 or any(axis.stride != 1 for axis in inner):
        return as_spelled()
    axes = []
    trims: list[tuple[Dim, Dim]] = [(0, 0), (0, 0)]
    for axis, size, pad, cut, extent in zip(inner, sizes, pads, cuts, image.shape[2:], strict=True):
        if (extent + sum(pad)) % size:
            raise ModelError(f"{extent} pixels padded by {pad} do not divide into blocks of {size}")
        margins = axis.before * size + pad[0] - cut[0], axis.after * size + pad[1] - cut[1]
        axes.append(WindowAxis(axis.taps, 1, axis.dilation * size, *[larger(m, 0) for m in margins]))
        trims.append((min(0, margins[0]), min(0, margins[1])))
        if extent + sum(trims[-1]) < 1:  # only results that read nothing but padding are kept
            return as_spelled()
    return _convolve(op, shaping.pad(image, trims), weight, bias, axes)


def _cropping(forward: list[WindowAxis], extents: Shape, size: Shape) -> list[WindowAxis]:
    """The window's axes for a transposed convolution whose result has this `size`."""
    axes = []
    for axis, extent, wanted in zip(forward, extents, size, strict=True):
        uncropped = (extent - 1) * axis.stride + axis.span
        axes.append(axis._replace(after=uncropped - axis.before - wanted))
    return axes


def spread(op: Operation, x: Node, weight: Node, bias: Node | None, size: Shape) -> Node:
    """The transpose of the convolution that would take an image of `size`."""
    image = image_of(x)
    axes = _cropping(_window_axes(op, filter_size(weight), size), image.shape[2:], size)
    bias = bias or Broadcast(weight.shape[:1])(_ZERO)
    return TO_NHWC(activated(op, ConvTranspose(Window(*axes))(image, _LAST_AXIS_FIRST(weight), bias)))


@RULES.add("TRANSPOSE_CONV", needs_value=(0, 1, 3), main=2)
def transposed_convolution(
    op: Operation, shape: Node, weight: Node, x: Node, bias: Node | None = None
) -> Node:
    if shape.shape != (4,):
        raise ModelError(f"the output shape must have 4 extents, not {shape.shape}")
    return spread(op, x, weight, bias, integers(shape)[1:3])


def _volume_axes(op: Operation, x: Node, weight: Node, extents: Shape) -> list[WindowAxis]:
    if x.rank != 5 or weight.rank != 5 or len(extents) != 3:
        raise ModelError(
            f"expected an input and weights of rank 5, found shapes {x.shape} and {weight.shape}"
        )
    return _window_axes(op, weight.shape[:3], extents)


@RULES.add("CONV_3D", needs_value=(1, 2))
def volume_convolution(op: Operation, x: Node, weight: Node, bias: Node | None = None) -> Node:
    axes, bias = _volume_axes(op, x, weight, x.shape[1:4]), bias or Broadcast(weight.shape[4:])(_ZERO)
    y = volumes.convolution(_TO_NCDHW(x), _VOLUME_FILTERS(weight), bias, axes, groups=1)
    return _TO_NCDHW.inverse()(activated(op, y))


@RULES.add("CONV_3D_TRANSPOSE", needs_value=(0, 1, 3), main=2)
def transposed_volume_convolution(
    op: Operation, shape: Node, weight: Node, x: Node, bias: Node | None = None
) -> Node:
    size = integers(shape)[1:-1]
    axes = _cropping(_volume_axes(op, x, weight, size), x.shape[1:4], size)
    bias = bias or Broadcast(weight.shape[3:4])(_ZERO)
    y = volumes.transposed_convolution(_TO_NCDHW(x), _VOLUME_FILTERS(weight), bias, axes, groups=1)
    return _TO_NCDHW.inverse()(activated(op, y))


def _average(image: Node, window: Window, params: QuantParams | None) -> Node:
    """For a quantised image, TFLite averages the integers and rounds halves away from zero."""
    if params is None:
        return average_pool(image, window, count_padding=False)
    mean = average_pool(params.quantised(image), window, count_padding=False)
    # A mean of n integers is either a tie or at least 1/2n from one. A push of half that decides
    # the ties despite float32's error, and changes no other result.
    push = 1 / (4 * window.rows.taps * window.columns.taps)
    pushed = X + call("where", call("less", X, 0), -push, push)
    return params.dequantised(Map(call("round", pushed))(mean))


def pool_window(op: Operation, image: Node) -> Window:
    return Window(*_window_axes(op, (op.integer("FilterHeight"), op.integer("FilterWidth")), image.shape[2:]))


@RULES.add("MAX_POOL_2D", types=FLOATS | NARROW)
@RULES.add("AVERAGE_POOL_2D", "L2_POOL_2D")
def pool(op: LiteOperation, x: Node) -> Node:
    image = image_of(cast(x, FLOAT))
    window = pool_window(op, image)
    if op.kind == "MAX_POOL_2D":
        pooled = Pool("max", window)(image)
    elif op.kind == "AVERAGE_POOL_2D":
        pooled = _average(image, window, op.input_params(0))
    else:
        pooled = Map(call("sqrt", X))(average_pool(SQUARE(image), window, count_padding=False))
    return TO_NHWC(activated(op, pooled))


@RULES.add("RESIZE_NEAREST_NEIGHBOR", needs_value=(1,), types=FLOATS | NARROW)
@RULES.add("RESIZE_BILINEAR", needs_value=(1,), types=FLOATS | NARROW, exact_types=True)
def resize(op: LiteOperation, x: Node, size: Node) -> Node:
    corners, centres = op.integer("AlignCorners", 0), op.integer("HalfPixelCenters", 0)
    linear = op.kind == "RESIZE_BILINEAR"
    if size.shape != (2,):
        raise ModelError(f"expected a height and a width, found a tensor of shape {size.shape}")
    image = image_of(x)
    rounding = round_half_up if corners else floor
    is_signed = op.input_tensor(0).dtype.kind == "i"  # LiteRT has a kernel for each sign
    coordinates = tflite_coordinates(bool(corners), bool(centres), linear, fixed_point=linear and is_signed)
    resizing = Resizing(coordinates, None if linear else rounding)
    resized = resizing.image(image, *map(ResizeAxis.to, image.shape[2:], integers(size)))
    if resized.dtype != x.dtype:  # plain integers, whose halves round away from zero
        resized = Map(X + call("where", call("less", X, 0), -0.5, 0.5), x.dtype)(resized)
    return TO_NHWC(resized)
