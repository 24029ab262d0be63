"""When a dense 3x3 convolution goes by Winograd's method, and its three stages."""

import math
from dataclasses import dataclass

import numpy as np

from lanewise.graph.node import FLOAT, Array, Node, Operator, constant
from lanewise.graph.operators.movement import Reshape
from lanewise.graph.sizes import Shape, ceil_div, fixed, round_up
from lanewise.graph.window import Slide, Window
from lanewise.kernels.winograd import POINTS, WinogradInput, WinogradOutput, matrices
from lanewise.lowering import stages
from lanewise.lowering.operations import POINTWISE, Argument, Stage
from lanewise.lowering.packing import tensor_view
from lanewise.lowering.stages import Result
from lanewise.lowering.views import View, blocked_view
from lanewise.targets import Target

_TRANSFORM_CYCLES = 4  # per vector of a transformed tensor
_WEIGHT_BYTES_PER_CYCLE = 5  # from main memory; small maps use each weight too few times to hide more
_TYPICAL_EXTENT = 40


def tile_size(window: Window, depth: int, shape: Shape, lanes: int) -> int | None:
    """The cheapest size of tile for a result of `shape`, or None if the plain method is cheaper."""
    if window.rows[:3] != (3, 1, 1) or window.columns[:3] != (3, 1, 1):
        return None
    inputs, outputs = ceil_div(depth, lanes), ceil_div(shape[1], lanes)
    extents = [fixed(extent) or _TYPICAL_EXTENT for extent in shape[2:]]

    def cycles(size: int | None) -> float:
        positions = (size + 2) ** 2 if size else 9
        tiles = math.prod([ceil_div(extent, size or 1) for extent in extents])
        products = positions * depth * outputs * max(tiles / 2, lanes * 4 / _WEIGHT_BYTES_PER_CYCLE)
        return (
            products * 1.15 + tiles * positions * (inputs + outputs) * _TRANSFORM_CYCLES if size else products
        )

    return min((None, *POINTS), key=cycles)


@dataclass(frozen=True)
class _TransformedFilters(Operator):
    """3x3 filters as the weights of a 1x1 convolution with a group for each position."""

    size: int
    outputs: int  # padded to whole vectors

    def shape(self, *inputs: Node) -> Shape:
        return (self.size + 2) ** 2 * self.outputs, inputs[0].shape[1], 1, 1

    def evaluate(self, *inputs: Array) -> Array:
        outputs, depth = inputs[0].shape[:2]
        along_one_axis = matrices(self.size)[1]
        transform = np.kron(along_one_axis, along_one_axis).astype(FLOAT)
        result = np.zeros((len(transform), self.outputs * depth), FLOAT)
        with np.errstate(all="ignore"):
            np.matmul(transform, inputs[0].reshape(-1, 9).T, out=result[:, : outputs * depth])
        return result.reshape(-1, depth, 1, 1)


def convolution(
    source: View, result: Result, window: Window, size: int, weights: Node, bias: Node, target: Target
) -> list[Stage]:
    lanes, positions = target.lanes, (size + 2) ** 2
    batch, channels, height, width = result.view.shape
    depth, tiles = weights.shape[1], (ceil_div(height, size), ceil_div(width, size))
    inputs, outputs = round_up(depth, lanes), round_up(channels, lanes)
    spread, products = (blocked_view((batch, positions * n, *tiles), 1, lanes) for n in (inputs, outputs))

    def over_tiles(slide: Slide) -> Slide:
        return Slide(size + 2, size, 1, slide.before, slide.after + size - 1)

    tiled = Window(over_tiles(window.rows), over_tiles(window.columns))
    epilogue = stages.epilogue_for(Result(spread._replace(shape=(batch, depth, *tiles))), lanes, 1, source)
    spreading = WinogradInput(
        size, stages.window_spec(tiled).columns, stages.layout_of(source, lanes), epilogue
    )
    first = stages.channel_stage(spreading, source, Result(spread), tiled, lanes, _TRANSFORM_CYCLES)
    first.channels, first.words = depth, [inputs // lanes]

    filters = _TransformedFilters(size, outputs)(weights), constant(np.zeros(positions * outputs, FLOAT))
    second = stages.convolution(spread, Result(products), POINTWISE, positions, filters, target)
    second.multiply_adds = int(math.prod(result.view.shape)) * depth * 9

    by_tile_rows = result._replace(view=result.view._replace(shape=(batch, channels, tiles[0], width)))
    collecting = WinogradOutput(size, stages.epilogue_for(result, lanes))
    last = stages.channel_stage(
        collecting, products, by_tile_rows, POINTWISE, lanes, _TRANSFORM_CYCLES * positions / size
    )
    biases = tensor_view(Reshape((1, channels, 1, 1))(bias), 4, 1, lanes, padded=True)
    last.constants = [Argument(biases._replace(strides=(0, *biases.strides[1:])))]
    last.words = [height, outputs // lanes]
    return [first, second, last]
