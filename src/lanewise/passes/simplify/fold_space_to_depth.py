"""A convolution over an image's interleaved phases, stacked as channels, is a larger one over the image.

Concat(x[::2, ::2], x[1::2, ::2], ...) -> Conv(3x3)   becomes   Conv(6x6, stride 2)
"""

import itertools

from lanewise.graph.node import Node
from lanewise.graph.operators.movement import Concat, Gather, Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import Conv
from lanewise.graph.traversal import Readers
from lanewise.graph.window import Window, WindowAxis
from lanewise.passes.support.rewriting import standing_for
from lanewise.shapes.sizes import Dim, Shape, specialise


def fold_space_to_depth(node: Node, op: Conv, readers: Readers) -> Node | None:
    joined = node.inputs[0]
    if joined.op != Concat(1) or op.groups > 1 or readers[joined] > 1:
        return None
    found = [_phase(part) for part in joined.inputs]
    image, _, strides = found[0]
    starts = [start for source, start, stride in found if source is image and stride == strides]
    phases = list(itertools.product(range(strides[0]), range(strides[1])))
    axes = (op.window.rows, op.window.columns)
    whole = image.shape[2:] == (joined.shape[2] * strides[0], joined.shape[3] * strides[1])
    if len(starts) < len(found) or sorted(starts) != phases or not whole or any(s.dilation > 1 for s in axes):
        return None
    _, weights, bias = node.inputs
    outputs, depth, (rows, columns) = weights.shape[0], specialise(image.shape[1]), weights.shape[2:]
    order = Gather(1, tuple([starts.index(phase) for phase in phases]), len(phases))
    by_phase = order(Reshape((outputs, len(phases), depth, rows, columns))(weights))
    interleaved = Transpose((0, 3, 4, 1, 5, 2))(Reshape((outputs, *strides, depth, rows, columns))(by_phase))
    filters = Reshape((outputs, depth, rows * strides[0], columns * strides[1]))(interleaved)
    scaled = [
        WindowAxis(s.taps * n, s.stride * n, 1, s.before * n, s.after * n)
        for s, n in zip(axes, strides, strict=True)
    ]
    return standing_for(Conv(Window(*scaled))(image, filters, bias), node, joined)


def _phase(part: Node) -> tuple[Node, Shape, tuple[int, ...]]:
    """The image that `part` samples, with the start and the stride along its rows and columns."""
    starts: list[Dim] = [0, 0]
    strides = [1, 1]
    while isinstance(op := part.op, Slice) and op.axis >= 2 and op.step > 1 and strides[op.axis - 2] == 1:
        starts[op.axis - 2], strides[op.axis - 2], part = op.start, specialise(op.step), part.inputs[0]
    return part, tuple(starts), tuple(strides)
