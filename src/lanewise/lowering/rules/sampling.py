"""The sweep of sampling."""

from collections.abc import Iterator

from lanewise.graph.operators.sampling import Sample
from lanewise.kernels.sampling import Sampling, SamplingArguments, TapsArgument
from lanewise.kernels.support.strided import StridedArgument
from lanewise.lowering.calls import Sweep
from lanewise.lowering.rules.nests import Axis, LoopNest
from lanewise.lowering.rules.stages import PlacedNode
from lanewise.lowering.rules.sweeps import split_nest
from lanewise.lowering.views import View
from lanewise.shapes.sizes import Dim, Size, ceil_div, estimate, smaller
from lanewise.tuning import costs

_USUAL_TAPS = 16  # longer lists mostly end early


def sample(placed: PlacedNode, op: Sample) -> Iterator[Sweep]:
    output, lanes = placed.views.output, placed.target.lanes
    input, rows, row_weights, columns, column_weights, *numbers = placed.views.inputs
    batch, channels, height, width = output.shape

    def image(view: View) -> StridedArgument[Dim]:
        vector_stride = lanes if view.blocked is None else view.strides[1]
        return StridedArgument(view.address, (view.strides[0], vector_stride, *view.strides[2:]))

    def table(view: View) -> StridedArgument[Dim]:
        return StridedArgument(view.address, view.broadcast((batch, view.shape[1], height, width)).strides)

    def taps(indices: View, weights: View, extent: Dim) -> TapsArgument[Dim]:
        return TapsArgument(table(indices), table(weights), indices.shape[1], extent)

    tail = None if isinstance(channels, Size) else channels % lanes
    kernel = Sampling(operator=op, dtype=input.dtype, picks_images=bool(numbers), tail=tail)
    split = split_nest(LoopNest([], [Axis(extent, ()) for extent in (batch, height, width)]), [1, 1, 1])
    arguments = SamplingArguments(
        nest=split.nest,
        output=image(output),
        input=image(input),
        rows=taps(rows, row_weights, input.shape[2]),
        columns=taps(columns, column_weights, input.shape[3]),
        numbers=tuple([StridedArgument(view.address, (view.strides[0], 0, 0, 0)) for view in numbers]),
        images=input.shape[0],
        channels=channels,
    )
    crossings = smaller(rows.shape[1], _USUAL_TAPS) * smaller(columns.shape[1], _USUAL_TAPS)
    loads = estimate(batch * height * width * ceil_div(channels, lanes) * crossings)
    views = (output, *placed.views.inputs)
    yield split.sweep(kernel, arguments, views, loads * costs.SAMPLED_TAP)
