"""TFLite's operators that rearrange elements, and those that work with shapes."""

import math
from collections.abc import Sequence
from functools import partial

from lanewise.errors import ModelError
from lanewise.graph.node import INT32, Node, constant
from lanewise.graph.operators.movement import Broadcast, Slice, Transpose
from lanewise.graph.operators.tables import size_constant
from lanewise.importers.compositions import indexing, shaping
from lanewise.importers.compositions.choosing import one_integer
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.compositions.resizing import TO_NCHW, TO_NHWC
from lanewise.importers.compositions.shaping import axes_of, axis_of, integers
from lanewise.importers.dtypes import NATIVE
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Operands, Rules, always, operand
from lanewise.importers.tflite.arithmetic import activated, declared
from lanewise.importers.tflite.operation import LiteOperation
from lanewise.shapes.sizes import Dim, fixed, specialise

RULES = Rules()
_moves = partial(RULES.add, types=NATIVE, folds=True)


def pairs(x: Node) -> list[tuple[Dim, Dim]]:
    """Paddings or crops: cells before and after, for each axis."""
    cells = integers(x)
    if x.shape[1:] != (2,) or any(cell < 0 for cell in cells):
        raise ModelError(f"expected pairs of sizes that are not negative, found {cells} in shape {x.shape}")
    return list(zip(cells[::2], cells[1::2], strict=True))


@_moves("SHAPE", needs_shape=(0,), results=declared)
def shape(op: LiteOperation, x: Node) -> Node:
    return cast(size_constant(x.shape), declared(op)[0])


@_moves("RANK", needs_shape=(0,), results=always(INT32))
def rank(op: Operation, x: Node) -> Node:
    return constant(x.rank, INT32)


@_moves("ZEROS_LIKE", needs_shape=(0,))
def zeros_like(op: Operation, x: Node) -> Node:
    return Broadcast(x.shape)(constant(0, x.dtype))


@_moves("FILL", needs_value=(0,), main=1)
def fill(op: Operation, extents: Node, value: Node) -> Node:
    return Broadcast(integers(extents))(value)


@_moves("BROADCAST_TO", needs_value=(1,))
def broadcast(op: Operation, x: Node, extents: Node) -> Node:
    return Broadcast(integers(extents))(x)


@_moves("RANGE", needs_value=(0, 1, 2))
def arithmetic_range(op: Operation, start: Node, limit: Node, delta: Node) -> Node:
    return shaping.arithmetic_range(start, limit, delta, counts_in_float32=True)


@_moves("RESHAPE", needs_value=(1,))
def reshape(op: Operation, x: Node, target: Node | None = None) -> Node:
    if target and target.rank == 1:
        return shaping.reshape(x, integers(target))
    extents = op.integers("NewShape", ())
    return shaping.reshape(x, () if extents == (0,) else extents)  # old converters wrote a scalar as [0]


@_moves("SQUEEZE")
def squeeze(op: Operation, x: Node) -> Node:
    return shaping.squeeze(x, op.integers("SqueezeDims", ()) or None)


@_moves("EXPAND_DIMS", needs_value=(1,))
def expand_dims(op: Operation, x: Node, axis: Node) -> Node:
    return shaping.unsqueeze(x, [one_integer(axis, "the axis")])


@_moves("TRANSPOSE", needs_value=(1,))
def transpose(op: Operation, x: Node, order: Node) -> Node:
    return Transpose(axes_of(integers(order), x.rank))(x)


@_moves("CONCATENATION")
def concat(op: Operation, first: Node, *others: Node) -> Node:
    return activated(op, shaping.concat((first, *others), op.integer("Axis", 0)))


@_moves("PACK")
def pack(op: Operation, first: Node, *others: Node) -> Node:
    axis = op.integer("Axis", 0)
    return shaping.concat([shaping.unsqueeze(x, [axis]) for x in (first, *others)], axis)


@_moves("UNPACK")
def unpack(op: Operation, x: Node) -> list[Node]:
    axis = axis_of(op.integer("Axis", 0), x.rank)
    return [shaping.squeeze(part, [axis]) for part in shaping.split(x, axis, [1] * len(op.outputs))]


@_moves("SPLIT", needs_value=(0,), main=1)
def split_evenly(op: Operation, axis: Node, x: Node) -> list[Node]:
    position, count = axis_of(one_integer(axis, "the axis"), x.rank), len(op.outputs)
    return shaping.split(x, position, [x.shape[position] // count] * count)


@_moves("SPLIT_V", needs_value=(1, 2))
def split(op: Operation, x: Node, sizes: Node, axis: Node) -> list[Node]:
    position, counts = axis_of(one_integer(axis, "the axis"), x.rank), integers(sizes)
    rest = x.shape[position] - sum(counts) - 1
    return shaping.split(x, position, [rest if count == -1 else count for count in counts])


def _dynamic_starts(op: Operation, operands: Operands) -> tuple[int, ...]:
    """The starts decide no extent unless a size is -1."""
    sizes = operand(operands, 2)
    return (1,) if sizes and sizes.constant and -1 not in integers(sizes.constant) else ()


@_moves("SLICE", needs_value=(1, 2), may_be_dynamic=_dynamic_starts)
def slice_block(op: Operation, x: Node, starts: Node, sizes: Node) -> Node:
    if not starts.is_constant:
        return indexing.block(x, starts, integers(sizes), clamps=False).take(x, wraps=False)
    for axis, start, count in zip(range(x.rank), integers(starts), integers(sizes), strict=True):
        keeps_all = fixed(start) == 0 and fixed(count) in (-1, fixed(x.shape[axis]) or -1)
        if not keeps_all:
            x = Slice(axis, start, x.shape[axis] - start if count == -1 else count)(x)
    return x


@_moves("DYNAMIC_UPDATE_SLICE", exact_types=True)
def update_block(op: Operation, x: Node, update: Node, starts: Node) -> Node:
    return indexing.block(x, starts, update.shape, clamps=True).scatter(x, update, wraps=False)


def _marked(op: Operation, mask: str, entry: int) -> bool:
    return bool(op.integer(f"{mask}Mask", 0) >> entry & 1)


def _has_bounds(op: Operation, entry: int) -> bool:
    is_range = not any(_marked(op, mask, entry) for mask in ("Ellipsis", "NewAxis", "ShrinkAxis"))
    return is_range and not (_marked(op, "Begin", entry) and _marked(op, "End", entry))


def _dynamic_bounds(op: Operation, operands: Operands) -> tuple[int, ...]:
    """In `x[:, i]`, neither the starts nor the stops decide an extent."""
    steps = operand(operands, 3)
    if not (steps and steps.constant):
        return ()
    return () if any(_has_bounds(op, i) for i in range(len(integers(steps.constant)))) else (1, 2)


@_moves("STRIDED_SLICE", needs_value=(1, 2, 3), may_be_dynamic=_dynamic_bounds)
def strided_slice(op: Operation, x: Node, starts: Node, stops: Node, steps: Node) -> Node:
    if not starts.shape == stops.shape == steps.shape or steps.rank != 1:
        raise ModelError("starts, stops and steps must be lists of one length")
    axis, marked = 0, partial(_marked, op)
    for i, step in enumerate(integers(steps)):
        if marked("Ellipsis", i):
            axis = x.rank - sum(
                [not marked("NewAxis", later) for later in range(i + 1, specialise(steps.shape[0]))]
            )
        elif marked("NewAxis", i):
            x, axis = shaping.unsqueeze(x, [axis]), axis + 1
        elif marked("ShrinkAxis", i):
            if marked("Begin", i) or starts.is_constant:
                index = 0 if marked("Begin", i) else integers(starts)[i]
                x = Slice(axis, index + x.shape[axis] if index < 0 else index, 1)(x)
            else:
                x = indexing.gather(x, axis_of(axis, x.rank), Slice(0, i, 1)(starts))
            x = shaping.squeeze(x, [axis])
        else:
            first = None if marked("Begin", i) else integers(starts)[i]
            last = None if marked("End", i) else integers(stops)[i]
            if last is not None and op.integer("Offset", 0):
                last += integers(starts)[i]
            x = shaping.sliced(x, axis_of(axis, x.rank), first, last, step)
            axis += 1
    return x


@_moves("REVERSE_V2", needs_value=(1,))
def reverse(op: Operation, x: Node, axes: Node) -> Node:
    for axis in axes_of(integers(axes), x.rank):
        x = shaping.sliced(x, axis, None, None, -1)
    return x


@_moves("GATHER")
def gather(op: Operation, x: Node, indices: Node) -> Node:
    axis, batch_axes = axis_of(op.integer("Axis", 0), x.rank), op.integer("BatchDims", 0)
    if not batch_axes:
        return indexing.gather(x, axis, indices, wraps=False)
    batch_axes += indices.rank if batch_axes < 0 else 0
    return indexing.slices(x, axis, indices, batch_axes).take(x, wraps=False)


@_moves("GATHER_ND")
def gather_coordinates(op: Operation, x: Node, indices: Node) -> Node:
    return indexing.coordinates(x, indices).take(x, wraps=False)


@_moves("EMBEDDING_LOOKUP", main=1)
def look_up(op: Operation, indices: Node, table: Node) -> Node:
    return indexing.gather(table, axis_of(0, table.rank), indices, wraps=False)


@_moves("SCATTER_ND", needs_value=(2,), main=1, exact_types=True)
def scatter_coordinates(op: Operation, indices: Node, updates: Node, extents: Node) -> Node:
    zeros = Broadcast(integers(extents))(constant(0, updates.dtype))
    return indexing.coordinates(zeros, indices).scatter(zeros, updates, "add", wraps=False)


@_moves("ONE_HOT", needs_value=(1,), main=2)
def one_hot(op: Operation, indices: Node, depth: Node, on: Node, off: Node) -> Node:
    return indexing.one_hot(
        indices, one_integer(depth, "the depth"), op.integer("Axis", 0), on, off, wraps=False
    )


@_moves("TILE", needs_value=(1,))
def tile(op: Operation, x: Node, repeats: Node) -> Node:
    return shaping.tile(x, integers(repeats))


@_moves("PAD", "PADV2", needs_value=(1,))
def pad(op: Operation, x: Node, widths: Node, value: Node | None = None) -> Node:
    return shaping.pad_with(x, pairs(widths), value) if value else shaping.pad(x, pairs(widths))


@_moves("MIRROR_PAD", needs_value=(1,))
def mirror_pad(op: Operation, x: Node, widths: Node) -> Node:
    mode = "symmetric" if op.integer("Mode", 0) else "reflect"
    cells = pairs(widths)
    if x.rank == len(cells) == 4:
        return TO_NHWC(shaping.pad(TO_NCHW(x), [cells[axis] for axis in TO_NCHW.order], mode))
    return shaping.pad(x, cells, mode)


@_moves("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def rearrange_blocks(op: Operation, x: Node) -> Node:
    rearrange = shaping.depth_to_space if op.kind == "DEPTH_TO_SPACE" else shaping.space_to_depth
    return TO_NHWC(rearrange(TO_NCHW(x), op.integer("BlockSize")))


def checked_block(x: Node, block: Node, cells: Node) -> tuple[Sequence[int], list[tuple[Dim, Dim]]]:
    sizes, widths = specialise(integers(block)), pairs(cells)
    if not len(widths) == len(sizes) < x.rank or min(sizes, default=0) < 1:
        raise ModelError(f"blocks of {sizes} with margins {widths} do not fit shape {x.shape}")
    return sizes, widths


def _margins(x: Node, widths: Sequence[tuple[Dim, Dim]]) -> list[tuple[Dim, Dim]]:
    return [(0, 0), *widths, *[(0, 0)] * (x.rank - 1 - len(widths))]


@_moves("SPACE_TO_BATCH_ND", needs_value=(1, 2))
def space_to_batch(op: Operation, x: Node, block: Node, paddings: Node) -> Node:
    sizes, widths = checked_block(x, block, paddings)
    x, count = shaping.pad(x, _margins(x, widths)), len(sizes)
    batch, space, rest = x.shape[0], x.shape[1 : count + 1], x.shape[count + 1 :]
    coarse = [extent // size for extent, size in zip(space, sizes, strict=True)]
    extents = (batch, *[n for pair in zip(coarse, sizes, strict=True) for n in pair], *rest)
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, len(extents)))
    return shaping.shuffled(x, extents, order, (batch * math.prod(sizes), *coarse, *rest))


@_moves("BATCH_TO_SPACE_ND", needs_value=(1, 2))
def batch_to_space(op: Operation, x: Node, block: Node, crops: Node) -> Node:
    sizes, widths = checked_block(x, block, crops)
    batch, count = x.shape[0] // math.prod(sizes), len(sizes)
    space = [extent * size for extent, size in zip(x.shape[1:], sizes, strict=False)]
    interleaved = [axis for i in range(count) for axis in (count + 1 + i, i)]
    order = (count, *interleaved, *range(2 * count + 1, count + x.rank))
    x = shaping.shuffled(x, (*sizes, batch, *x.shape[1:]), order, (batch, *space, *x.shape[count + 1 :]))
    for axis, (before, after) in enumerate(widths, start=1):
        x = Slice(axis, before, x.shape[axis] - before - after)(x)
    return x
