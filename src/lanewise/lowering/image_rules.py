"""How each image operator is lowered: which layouts it needs, and which stages compute it."""

import itertools
import math

import numpy as np

from lanewise.errors import UnsupportedError
from lanewise.graph.expression import IDENTITY
from lanewise.graph.node import FLOAT, Node, constant
from lanewise.graph.operators.movement import Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool, Resample
from lanewise.graph.sizes import fixed, round_up
from lanewise.graph.window import Window
from lanewise.lowering import stages, winograd
from lanewise.lowering.emitter import Emitter
from lanewise.lowering.operations import POINTWISE, Stage, image_layout
from lanewise.lowering.stages import Result
from lanewise.lowering.views import View, blocked_view, plain_view
from lanewise.passes.operators import MOST_PICKS, Fused, Select

_CHANNELS_LAST = (0, 2, 3, 1)


def lower_image(e: Emitter, node: Node) -> View:
    fused = node.op if isinstance(node.op, Fused) else Fused(node.op, len(node.inputs), IDENTITY)
    op, inputs = fused.producer, node.inputs[: fused.arity]
    target = e.image_target(node)
    result = Result(
        target, fused.expression, tuple([e.operand(x, target) for x in node.inputs[fused.arity :]])
    )
    source = e.view(inputs[0])
    if isinstance(op, Conv | ConvTranspose):
        return _convolution(e, op, source, result, *inputs[1:])
    if isinstance(op, Pool):
        e.emit([stages.channelwise(e.image(source), result, op.window, op.kind, e.target)])
    elif isinstance(op, Resample):
        e.emit(
            [stages.resampling(e.image(source), result, [x.value() for x in inputs[1:]], op.linear, e.lanes)]
        )
    else:
        assert isinstance(op, Select)
        e.emit([stages.selection([e.image(e.view(x)) for x in inputs], result, op.picks, e.lanes)])
    return target


def _convolution(
    e: Emitter, op: Conv | ConvTranspose, source: View, result: Result, weights: Node, bias: Node
) -> View:
    groups, channels = op.groups, result.view.shape[1]
    depthwise = groups == source.shape[1] > 1
    if depthwise:
        source = e.image(source)
        if channels > max(groups, 4 * MOST_PICKS):
            raise UnsupportedError(
                f"a channel multiplier gives {channels} channels; at most {4 * MOST_PICKS}"
            )
        if channels > groups:
            repeated = blocked_view((source.shape[0], channels, *source.shape[2:]), 1, e.lanes)
            picks = [(0, channel * groups // channels) for channel in range(channels)]
            e.emit([stages.selection([source], Result(repeated), picks, e.lanes)])
            source = repeated
    elif (
        isinstance(op, Conv)
        and groups == 1
        and (size := winograd.tile_size(op.window, weights.shape[1], result.view.shape, e.lanes))
    ):
        e.emit(winograd.convolution(e.image(source), result, op.window, size, weights, bias, e.target))
        return result.view
    else:
        if image_layout(source, e.lanes) is None or (groups == 1 and _prefers_blocks(e, source)):
            source = e.image(source)
        source = _in_groups(e, source, groups)
        operands = tuple([_in_groups(e, operand, groups) for operand in result.operands])
        result = Result(_in_groups(e, result.view, groups, filled=False), result.expression, operands)

    def stage(source: View, result: Result, window: Window, filters: Node) -> Stage:
        if depthwise:
            return stages.channelwise(source, result, window, (filters, bias), e.target)
        return stages.convolution(source, result, window, groups, (filters, bias), e.target)

    if isinstance(op, ConvTranspose):
        first, *siblings = (stage(source, *phase) for phase in _phases(op, source, result, weights))
        first.siblings = siblings
        e.emit([first])
    elif groups == 1 and op.window == POINTWISE:
        e.emit([stage(*stages.pixels_as_rows(source, result), op.window, weights)])
    else:
        e.emit([stage(source, result, op.window, weights)])
    return result.view


def _prefers_blocks(e: Emitter, source: View) -> bool:
    """A few planes are read where they lie. Many would be too many streams for the caches."""
    return not e.has_vectors(source) and source.shape[1] > 2 * e.lanes


def _in_groups(e: Emitter, view: View, groups: int, filled: bool = True) -> View:
    """A layout in which each group of channels starts a block."""
    if groups == 1 or view.blocked is None or view.shape[1] // groups % view.block == 0:
        return view
    loose = plain_view(view.shape, FLOAT, _CHANNELS_LAST)
    return e.copy(loose, view) if filled else loose


def _phases(
    op: ConvTranspose, source: View, result: Result, weights: Node
) -> list[tuple[Result, Window, Node]]:
    inputs, outputs, *taps = weights.shape
    grouped = Reshape((op.groups, inputs // op.groups, outputs, *taps))(weights)
    filters = Reshape((op.groups * outputs, inputs // op.groups, *taps))(Transpose((0, 2, 1, 3, 4))(grouped))
    height, width = result.view.shape[2:]
    found = []
    for rows, columns in itertools.product(
        stages.phases(op.window.rows, source.shape[2], height),
        stages.phases(op.window.columns, source.shape[3], width),
    ):
        if 0 in (fixed(rows.outputs), fixed(columns.outputs)):
            continue
        if rows.taps and columns.taps:
            window, part = Window(rows.slide, columns.slide), filters
            for axis, chosen in ((2, rows.taps), (3, columns.taps)):
                part = Slice(axis, chosen.start, len(chosen), chosen.step)(part)
        else:  # no input reaches these pixels: a window that lies wholly in the padding leaves the bias
            window = Window(rows.slide._replace(taps=1, before=int(height)))
            part = constant(np.zeros((*filters.shape[:2], 1, 1), FLOAT))
        target, *operands = (columns.of(rows.of(view, 2), 3) for view in (result.view, *result.operands))
        found.append((Result(target, result.expression, tuple(operands)), window, part))
    return found


def lower_matmul(e: Emitter, node: Node) -> View:
    """The right matrix is copied into whole panels; the left one's rows are pixels of a 1x1 convolution."""
    *batch, rows, columns = node.shape
    depth, count, panel = node.inputs[0].shape[-1], math.prod(batch), 2 * e.lanes

    def as_images(x: Node, *matrix: int) -> View:
        view = e.view(x).broadcast((*batch, *matrix))
        images = view.reshaped((count, *matrix, 1)) or e.plain(view).reshaped((count, *matrix, 1))
        assert images is not None
        return images.transposed((0, 2, 1, 3))

    left = as_images(node.inputs[0], rows, depth)
    if left.blocked is not None and (fixed(depth) is None or image_layout(left, e.lanes) is None):
        left = e.copy(plain_view(left.shape, FLOAT, _CHANNELS_LAST), left)
    right = e.copy(
        blocked_view((count, columns, depth, 1), 1, panel), as_images(node.inputs[1], depth, columns)
    )
    product = blocked_view((count, round_up(columns, panel), rows, 1), 1, panel)
    e.emit([stages.convolution(left, Result(product), Window(), 1, right, e.target)])
    matrices = product._replace(shape=(count, columns, rows, 1)).transposed((0, 2, 1, 3))
    result = matrices.reshaped(node.shape) or e.plain(matrices).reshaped(node.shape)
    assert result is not None
    return result
