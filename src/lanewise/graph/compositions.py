"""Common operators that are not in the operator set, written in terms of those that are."""

import math

from lanewise.errors import ModelError
from lanewise.graph.expression import Expression, X, Y, Z, call
from lanewise.graph.node import FLOAT, DType, Node, constant
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Broadcast, Pad, Reshape
from lanewise.graph.operators.spatial import Pool
from lanewise.graph.operators.tables import ROW, Tabulated, ceil, folded, parameters, tensor_of
from lanewise.graph.window import Window, WindowAxis
from lanewise.shapes.sizes import Dim, Shape, fixed

_LONGEST_AXIS = 1 << 22
OVER_COUNTS = Map(X / (Y * Z))


def _divided(x: Node, count: Dim, whole_axes: bool) -> Node:
    """The count of whole axes has full rank, which keeps it an operand, so that all sizes share code."""
    shape = (1,) * x.rank if whole_axes else ()
    return Map(X / Y)(x, tensor_of([count], shape, FLOAT))


def filled(shape: Shape, value: float, dtype: DType = FLOAT) -> Node:
    """Unlike a new array, this is the same constant in every plan, so weights packed with it are shared."""
    return Broadcast(shape)(constant(value, dtype))


def padded_to(x: Node, axis: int, extent: Dim) -> Node:
    """With zeros at the end of the axis."""
    if fixed(spare := extent - x.shape[axis]) == 0:
        return x
    return Pad(tuple([(0, spare if i == axis else 0) for i in range(x.rank)]))(x)


def mean(x: Node, axes: tuple[int, ...]) -> Node:
    total = Reduce("sum", axes)(x)
    return _divided(total, math.prod([x.shape[axis] for axis in axes]), whole_axes=True)


def average_pool(x: Node, window: Window, count_padding: bool, ceil_mode: bool = False) -> Node:
    """Declared padding counts towards the divisor if `count_padding`; what `ceil_mode` adds never does."""
    pooled = ceiled(window, x) if ceil_mode else window
    total = Pool("sum", pooled)(x)
    axes = (window.rows, window.columns)
    unpadded = all(fixed(axis.before) == fixed(axis.after) == 0 for axis in axes)
    if not ceil_mode and (count_padding or unpadded):
        one_pixel = tuple(map(fixed, total.shape[2:])) == (1, 1)
        return _divided(total, window.rows.taps * window.columns.taps, whole_axes=one_pixel)

    def counted(axis: WindowAxis, extent: Dim, outputs: Dim, shape: Shape) -> Node:
        low, high = (-axis.before, extent + axis.after) if count_padding else (0, extent)
        if outputs > _LONGEST_AXIS:
            raise ModelError(
                f"cannot average into {outputs} pixels along one axis; the most is {_LONGEST_AXIS}"
            )
        numbers = (axis.taps, axis.stride, axis.dilation, axis.before, low, high)
        return Reshape(shape)(folded(Tabulated(_taps_within(), numbers, (outputs,), FLOAT)()))

    height, width = total.shape[2:]
    rows = counted(window.rows, x.shape[2], height, (height, 1))
    return OVER_COUNTS(total, rows, counted(window.columns, x.shape[3], width, (width,)))


def _taps_within() -> Expression:
    """How many of a window's taps fall from `low` to before `high`; at least one."""
    taps, stride, dilation, before, low, high = parameters(6)
    start = ROW * stride - before
    first = call("max", ceil((low - start) / dilation), 0)
    return call("max", call("min", ceil((high - start) / dilation), taps) - first, 1)


def ceiled(window: Window, x: Node) -> Window:
    """The window with ONNX's and PyTorch's `ceil_mode` turned into padding."""
    return Window(window.rows.ceiled(x.shape[-2]), window.columns.ceiled(x.shape[-1]))
