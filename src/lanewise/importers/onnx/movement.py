"""ONNX's operators that rearrange elements, and those that work with shapes."""

import math
from functools import partial

import numpy as np

from lanewise.errors import ModelError
from lanewise.graph.node import FLOAT, Node, constant
from lanewise.graph.operators.indexing import Combine
from lanewise.graph.operators.movement import Broadcast, Reshape, Transpose, broadcast_shapes
from lanewise.graph.operators.tables import size_constant
from lanewise.importers.compositions import indexing, shaping
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.compositions.shaping import axes_of, axis_of, integers
from lanewise.importers.dtypes import INT64, NATIVE
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules, always
from lanewise.shapes.sizes import Dim, Shape, ceil_div, holds_sizes

RULES = Rules()
_moves = partial(RULES.add, types=NATIVE, folds=True)
_ZERO = np.zeros(1, FLOAT)
_COMBINE: dict[str, Combine] = {"none": "replace", "add": "add", "mul": "mul", "max": "max", "min": "min"}
_OPEN_ENDS = (np.iinfo(np.int32).max, np.iinfo(np.int64).max)


def listed(op: Operation, name: str, tensor: Node | None) -> Shape | None:
    """Integers that older opsets give as an attribute and newer ones as an input."""
    if tensor:
        return integers(tensor)
    return op.integers(name) if name in op.attributes else None


def _required(op: Operation, name: str, tensor: Node | None) -> Shape:
    return integers(tensor) if tensor else op.integers(name)


@_moves("Shape", needs_shape=(0,), results=always(INT64))
def shape(op: Operation, x: Node) -> Node:
    return size_constant(x.shape[op.integer("start", 0) : op.integer("end", x.rank)])


@_moves("Size", needs_shape=(0,), results=always(INT64))
def size(op: Operation, x: Node) -> Node:
    return Reshape(())(size_constant([math.prod(x.shape)]))


@_moves("ConstantOfShape", needs_value=(0,), results=lambda op, operands: [op.array("value", _ZERO).dtype])
def constant_of_shape(op: Operation, extents: Node) -> Node:
    return Broadcast(integers(extents))(constant(op.array("value", _ZERO).reshape(())))


@_moves("Range", needs_value=(0, 1, 2))
def arithmetic_range(op: Operation, start: Node, limit: Node, delta: Node) -> Node:
    return shaping.arithmetic_range(start, limit, delta)


@_moves("Reshape", needs_value=(1,))
def reshape(op: Operation, x: Node, target: Node) -> Node:
    extents = integers(target)
    if not op.integer("allowzero", 0):
        if 0 in extents[x.rank :]:
            raise ModelError(f"cannot reshape {x.shape} to {extents}")
        extents = tuple([extent or x.shape[axis] for axis, extent in enumerate(extents)])
    return shaping.reshape(x, extents)


@_moves("Flatten")
def flatten(op: Operation, x: Node) -> Node:
    axis = op.integer("axis", 1)
    axis = axis if axis == x.rank else axis_of(axis, x.rank)
    return Reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))(x)


@_moves("Squeeze", needs_value=(1,))
def squeeze(op: Operation, x: Node, axes: Node | None = None) -> Node:
    return shaping.squeeze(x, listed(op, "axes", axes) or None)


@_moves("Unsqueeze", needs_value=(1,))
def unsqueeze(op: Operation, x: Node, axes: Node | None = None) -> Node:
    return shaping.unsqueeze(x, _required(op, "axes", axes))


@_moves("Transpose")
def transpose(op: Operation, x: Node) -> Node:
    return Transpose(op.integers("perm", tuple(reversed(range(x.rank)))))(x)


@_moves("Concat")
def concat(op: Operation, first: Node, *others: Node) -> Node:
    return shaping.concat((first, *others), op.integer("axis"))


@_moves("Split", needs_value=(1,))
def split(op: Operation, x: Node, sizes: Node | None = None) -> list[Node]:
    axis, count = axis_of(op.integer("axis", 0), x.rank), len(op.outputs)
    counts = listed(op, "split", sizes)
    if not counts:
        each = ceil_div(x.shape[axis], count)
        last = x.shape[axis] - each * (count - 1) if op.version >= 18 else each
        counts = (*[each] * (count - 1), last)
    if len(counts) != count or op.integer("num_outputs", count) != count:
        raise ModelError(f"the number of parts is not the number of outputs, {count}")
    return shaping.split(x, axis, counts)


def slice_bounds(start: Dim, stop: Dim, step: Dim, extent: Dim) -> tuple[Dim, Dim | None]:
    """ONNX's bounds as Python's. They differ only when stepping back.

    A start before the axis is its first element. To ONNX Runtime, the largest integer as an end means
    "to the end" in either direction.
    """
    is_open = (step < 0 or not holds_sizes(stop)) and stop in _OPEN_ENDS
    return 0 if step < 0 and start < -extent else start, None if is_open else stop


@_moves("Slice", needs_value=(1, 2, 3, 4))
def slice_axes(
    op: Operation,
    x: Node,
    starts: Node | None = None,
    ends: Node | None = None,
    axes: Node | None = None,
    steps: Node | None = None,
) -> Node:
    firsts, stops = _required(op, "starts", starts), _required(op, "ends", ends)
    chosen = axes_of(listed(op, "axes", axes) or range(len(firsts)), x.rank)
    strides = integers(steps) if steps else (1,) * len(firsts)
    if not len(firsts) == len(stops) == len(chosen) == len(strides):
        raise ModelError("starts, ends, axes and steps differ in length")
    for axis, start, stop, step in zip(chosen, firsts, stops, strides, strict=True):
        x = shaping.sliced(x, axis, *slice_bounds(start, stop, step, x.shape[axis]), step)
    return x


@_moves("Gather")
def gather(op: Operation, x: Node, indices: Node) -> Node:
    return indexing.gather(x, axis_of(op.integer("axis", 0), x.rank), indices)


@_moves("GatherElements")
def gather_elements(op: Operation, x: Node, indices: Node) -> Node:
    return indexing.elements(x, axis_of(op.integer("axis", 0), x.rank), indices).take(x)


@_moves("GatherND")
def gather_coordinates(op: Operation, x: Node, indices: Node) -> Node:
    return indexing.coordinates(x, indices, op.integer("batch_dims", 0)).take(x)


@_moves("Scatter", "ScatterElements", exact_types=True)
def scatter_elements(op: Operation, x: Node, indices: Node, updates: Node) -> Node:
    places = indexing.elements(x, axis_of(op.integer("axis", 0), x.rank), indices)
    return _scattered(op, places, x, updates)


@_moves("ScatterND", exact_types=True)
def scatter_coordinates(op: Operation, x: Node, indices: Node, updates: Node) -> Node:
    return _scattered(op, indexing.coordinates(x, indices), x, updates)


def _scattered(op: Operation, places: indexing.Places, x: Node, updates: Node) -> Node:
    reduction = op.choice("reduction", *_COMBINE, "mean")
    return (
        places.average(x, updates) if reduction == "mean" else places.scatter(x, updates, _COMBINE[reduction])
    )


@_moves("OneHot", needs_value=(1,), main=2)
def one_hot(op: Operation, indices: Node, depth: Node, values: Node) -> Node:
    (count,), (off, on) = integers(cast(depth, INT64)), shaping.split(Reshape((2,))(values), 0, (1, 1))
    return indexing.one_hot(indices, count, op.integer("axis", -1), on, off, wraps=True)


@_moves("Trilu")
def triangle(op: Operation, x: Node, diagonal: Node | None = None) -> Node:
    return indexing.triangle(x, diagonal or constant(0, INT64), bool(op.integer("upper", 1)))


@_moves("Expand", needs_value=(1,))
def expand(op: Operation, x: Node, extents: Node) -> Node:
    return Broadcast(broadcast_shapes(x.shape, integers(extents)))(x)


@_moves("Tile", needs_value=(1,))
def tile(op: Operation, x: Node, repeats: Node) -> Node:
    return shaping.tile(x, integers(repeats))


@_moves("Pad", needs_value=(1, 3))
def pad(
    op: Operation, x: Node, pads: Node | None = None, value: Node | None = None, axes: Node | None = None
) -> Node:
    cells = _required(op, "pads", pads)
    chosen = axes_of(integers(axes), x.rank) if axes else range(x.rank)
    if len(cells) != 2 * len(chosen):
        raise ModelError(f"expected {2 * len(chosen)} pads for shape {x.shape}, found {cells}")
    widths = {axis: (cells[i], cells[len(chosen) + i]) for i, axis in enumerate(chosen)}
    every = [widths.get(axis, (0, 0)) for axis in range(x.rank)]
    mode = op.choice("mode", "constant", "reflect", "edge", "wrap")
    if value and 0 not in value.shape and mode == "constant":
        return shaping.pad_with(x, every, value)
    return shaping.pad(x, every, mode, op.number("value", 0.0))


@_moves("DepthToSpace", "SpaceToDepth")
def rearrange_blocks(op: Operation, x: Node) -> Node:
    rearrange = shaping.depth_to_space if op.kind == "DepthToSpace" else shaping.space_to_depth
    return rearrange(x, op.integer("blocksize"), op.choice("mode", "DCR", "CRD") == "CRD")
