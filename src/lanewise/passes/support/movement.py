"""Transposes and reshapes that merge with the one before them, or vanish."""

import math

from lanewise.graph.node import Node
from lanewise.graph.operators.movement import Reshape, Transpose
from lanewise.shapes.matching import equal_unless_counted
from lanewise.shapes.sizes import Dim, Shape, always_equal, fixed


def transposed(x: Node, order: tuple[int, ...]) -> Node:
    if isinstance(x.op, Transpose):
        order, x = tuple([x.op.order[axis] for axis in order]), x.inputs[0]
    if isinstance(x.op, Reshape) and isinstance((first := x.inputs[0]).op, Transpose):
        shape = tuple([x.shape[axis] for axis in order])
        if _moves(first.inputs[0].shape, first.op) == _moves(shape, Transpose(order).inverse()):
            return reshaped(first.inputs[0], shape)
    return x if order == tuple(range(x.rank)) else Transpose(order)(x)


def _moves(shape: Shape, transpose: Transpose) -> list[tuple[int, Dim]]:
    """The runs of axes that stay together, in their new order: the old position of each, and its size.

    Two transposes for which these are equal move the elements alike, however their axes are divided.
    """
    axes = [axis for axis, extent in enumerate(shape) if fixed(extent) != 1]
    runs: list[list[int]] = []
    for position in [axes.index(axis) for axis in transpose.order if axis in axes]:
        if runs and runs[-1][-1] == position - 1:
            runs[-1].append(position)
        else:
            runs.append([position])
    in_source = sorted(runs)
    return [(in_source.index(run), math.prod([shape[axes[i]] for i in run])) for run in runs]


def reshaped(x: Node, shape: Shape) -> Node:
    def has_shape(node: Node) -> bool:
        is_alike = node.rank == len(shape) and not _regroups(node.shape, shape)
        return is_alike and all(map(equal_unless_counted, node.shape, shape))

    if isinstance(x.op, Reshape) and not has_shape(x):
        x = x.inputs[0]
    return x if has_shape(x) else Reshape(shape)(x)


def _regroups(a: Shape, b: Shape) -> bool:
    """Whether open extents move between axes. Where they happen to be one, the kernels must stay the same."""
    changed = [(x, y) for x, y in zip(a, b, strict=True) if not always_equal(x, y)]
    return len(changed) > 1 and any(1 in (fixed(x), fixed(y)) for x, y in changed)


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
