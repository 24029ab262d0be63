"""Windows in three dimensions, by operators on images: each frame of a volume is an image of a batch.

A volume's axes are (batch, channel, depth, row, column). Between layers it stays frame by frame in memory,
because the transposes here cancel.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from lanewise.errors import ModelError
from lanewise.graph.compositions import filled
from lanewise.graph.node import Node
from lanewise.graph.operators.movement import Concat, Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.graph.window import Window, WindowAxis
from lanewise.importers.compositions.decompositions import ADD
from lanewise.importers.compositions.shaping import pad
from lanewise.shapes.sizes import Dim, fixed

_SWAP = Transpose((0, 2, 1, 3, 4))  # to frames, (batch, depth, channel, row, column), and back
_DEEPEST = 512  # taps, each of which is a node
_WHOLE = (0, 0)


def _by_frame(function: Callable[[Node], Node], frames: Node) -> Node:
    batch, depth, *image = frames.shape
    results = function(Reshape((batch * depth, *image))(frames))
    return Reshape((batch, depth, *results.shape[1:]))(results)


def _check_filter(x: Node, weight: Node, axis: WindowAxis) -> None:
    axis.check()
    if x.rank != 5 or 0 in x.shape[1:]:
        raise ModelError(f"a volume needs channels, frames, rows and columns; found shape {x.shape}")
    if axis.taps > _DEEPEST:
        raise ModelError(f"weights of shape {weight.shape} are more than {_DEEPEST} frames deep")


def _plane(weight: Node, tap: int) -> Node:
    return Reshape((*weight.shape[:2], *weight.shape[3:]))(Slice(2, tap, 1)(weight))


def _padded(frames: Node, before: Dim, after: Dim) -> Node:
    return pad(frames, [_WHOLE, (before, after), *[_WHOLE] * (frames.rank - 2)])


def _live_taps(axis: WindowAxis, depth: Dim) -> Sequence[int]:
    """Those that meet more than padding. Late layers often have only one frame."""
    if None in map(fixed, (depth, axis.before, axis.after)):
        return range(axis.taps)
    reach = (axis.outputs(depth) - 1) * axis.stride
    return [tap for tap in range(axis.taps) if -reach <= tap * axis.dilation - axis.before < depth] or [0]


def convolution(x: Node, weight: Node, bias: Node, axes: Sequence[WindowAxis], groups: int) -> Node:
    """The frames under the filter are joined as channels. As that would split groups, those are summed."""
    axis, conv = axes[0], Conv(Window(*axes[1:]), groups)
    _check_filter(x, weight, axis)
    taps, count = _live_taps(axis, x.shape[2]), axis.outputs(x.shape[2])
    frames = _padded(_SWAP(x), axis.before, axis.after)
    met = [Slice(1, tap * axis.dilation, count, axis.stride)(frames) for tap in taps]
    planes = [_plane(weight, tap) for tap in taps]
    if groups == 1 and len(taps) > 1 and x.shape[1] == weight.shape[1]:  # else Conv reports the misfit
        met, planes = [Concat(2)(*met)], [Concat(1)(*planes)]

    def term(frames: Node, plane: Node, bias: Node) -> Node:
        return _by_frame(lambda images: conv(images, plane, bias), frames)

    biases = [bias, *[filled(bias.shape, 0)] * (len(met) - 1)]
    return _SWAP(reduce(ADD, map(term, met, planes, biases)))


def transposed_convolution(
    x: Node, weight: Node, bias: Node, axes: Sequence[WindowAxis], groups: int
) -> Node:
    """Each plane of the filter makes a frame from each frame. These are spaced out, shifted and summed."""
    axis, conv = axes[0], ConvTranspose(Window(*axes[1:]), groups)
    _check_filter(x, weight, axis)
    depth = (x.shape[2] - 1) * axis.stride + axis.span - axis.before - axis.after
    if depth < 1:
        raise ModelError(f"the padding leaves an output of {depth} frames")

    def term(tap: int) -> Node:
        plane, zeros = _plane(weight, tap), filled(bias.shape, 0)
        made = _by_frame(lambda images: conv(images, plane, zeros), _SWAP(x))
        batch, count, *image = made.shape
        widths = [_WHOLE, _WHOLE, (0, axis.stride - 1), *[_WHOLE] * len(image)]
        spaced = Reshape((batch, count * axis.stride, *image))(
            pad(Reshape((batch, count, 1, *image))(made), widths)
        )
        shift = tap * axis.dilation - axis.before
        return _padded(spaced, shift, depth - shift - spaced.shape[1])

    return _SWAP(ADD(reduce(ADD, map(term, range(axis.taps))), Reshape((*bias.shape, 1, 1))(bias)))


def pool(x: Node, axes: Sequence[WindowAxis], planar: Callable[[Node, Window], Node]) -> Node:
    """`planar` pools an image. It is applied to each frame, then to an image whose rows are the frames."""
    pooled = _SWAP(_by_frame(lambda images: planar(images, Window(*axes[1:])), _SWAP(x)))
    batch, channels, depth, height, width = pooled.shape
    result = planar(Reshape((batch, channels, depth, height * width))(pooled), Window(rows=axes[0]))
    return Reshape((*result.shape[:3], height, width))(result)
