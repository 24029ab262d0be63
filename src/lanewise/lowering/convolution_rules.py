"""How convolutions and matrix products are lowered: which method, and which layouts it needs."""

import math

from lanewise.errors import UnsupportedError
from lanewise.graph.node import FLOAT, Node
from lanewise.graph.operators.arithmetic import MatMul
from lanewise.graph.operators.spatial import Conv, ConvTranspose
from lanewise.graph.sizes import fixed, round_up
from lanewise.graph.window import Window
from lanewise.lowering import stages, winograd
from lanewise.lowering.emitter import Emitter
from lanewise.lowering.operations import POINTWISE, Stage, image_layout
from lanewise.lowering.phases import phases
from lanewise.lowering.stages import Result
from lanewise.lowering.views import View, blocked_view, plain_view
from lanewise.passes.operators import MOST_PICKS

_CHANNELS_LAST = (0, 2, 3, 1)


def lower_convolution(
    e: Emitter, op: Conv | ConvTranspose, source: View, result: Result, weights: Node, bias: Node
) -> View:
    groups, channels = op.groups, result.view.shape[1]
    plain = isinstance(op, Conv) and groups == 1
    if plain and (size := winograd.tile_size(op.window, weights.shape[1], result.view.shape, e.lanes)):
        e.emit(winograd.convolution(e.image(source), result, op.window, size, weights, bias, e.target))
        return result.view
    depthwise = groups == source.shape[1] > 1
    if depthwise:
        source = _repeated(e, e.image(source), channels)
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
        first, *siblings = (stage(source, *phase) for phase in phases(op, source, result, weights))
        first.siblings = siblings
        e.emit([first])
    elif plain and op.window == POINTWISE:
        e.emit([stage(*_pixels_as_rows(source, result), op.window, weights)])
    else:
        e.emit([stage(source, result, op.window, weights)])
    return result.view


def _repeated(e: Emitter, source: View, channels: int) -> View:
    """Each channel as often as the channel multiplier says."""
    batch, given, height, width = source.shape
    if channels == given:
        return source
    if channels > 4 * MOST_PICKS:
        raise UnsupportedError(f"a channel multiplier gives {channels} channels; at most {4 * MOST_PICKS}")
    repeated = blocked_view((batch, channels, height, width), 1, e.lanes)
    picks = [(0, channel * int(given) // channels) for channel in range(channels)]
    e.emit([stages.selection([source], Result(repeated), picks, e.lanes)])
    return repeated


def _pixels_as_rows(source: View, result: Result) -> tuple[View, Result]:
    """Calls divide rows, and to a 1x1 filter all pixels are alike: so a lone row or a batch is stood up."""
    _, _, height, width = map(fixed, source.shape)
    if height != 1:
        return source, result
    order = (2, 1, 0, 3) if width == 1 else (0, 1, 3, 2)
    return source.transposed(order), result.rearranged(order)


def _prefers_blocks(e: Emitter, source: View) -> bool:
    """A few planes are read where they lie. Many would be too many streams for the caches."""
    return not e.has_vectors(source) and source.shape[1] > 2 * e.lanes


def _in_groups(e: Emitter, view: View, groups: int, filled: bool = True) -> View:
    """A layout in which each group of channels starts a block."""
    if groups == 1 or view.blocked is None or view.shape[1] // groups % view.block == 0:
        return view
    loose = plain_view(view.shape, FLOAT, _CHANNELS_LAST)
    return e.copy(loose, view) if filled else loose


def lower_matmul(e: Emitter, node: Node, op: MatMul) -> View:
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
