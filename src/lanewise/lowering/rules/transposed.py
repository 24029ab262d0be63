"""A transposed convolution as one ordinary convolution for each phase of its output. Nothing is scattered."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from lanewise.graph.compositions import filled
from lanewise.graph.operators.movement import Slice
from lanewise.graph.operators.spatial import ConvTranspose
from lanewise.graph.window import Window, WindowAxis
from lanewise.lowering.filters import Filters
from lanewise.lowering.rules.stages import Destination
from lanewise.lowering.views import View
from lanewise.shapes.sizes import Dim, ceil_div, fixed, larger, specialise


class _AxisPhase(NamedTuple):
    """Along one axis, every `stride`-th output of a transposed convolution is an ordinary convolution."""

    first: int
    outputs: Dim
    stride: int
    window_axis: WindowAxis
    taps: range  # of the filter, in the order in which the convolution meets them

    def of(self, view: View, axis: int) -> View:
        part = view.sliced(axis, self.first, self.outputs, self.stride)
        assert part is not None
        return part


def _along_axis(axis: WindowAxis, inputs: Dim, outputs: Dim) -> Iterator[_AxisPhase]:
    shared, crop = math.gcd(axis.stride, axis.dilation), specialise(axis.before)
    for first in range(axis.stride):
        count = ceil_div(outputs - first, axis.stride)
        reaching = [
            tap for tap in range(axis.taps) if (first + crop - tap * axis.dilation) % axis.stride == 0
        ]
        taps = range(reaching[-1], -1, -(axis.stride // shared)) if reaching else range(0)
        before = (max(reaching, default=0) * axis.dilation - first - crop) // axis.stride
        part = WindowAxis(max(len(taps), 1), 1, axis.dilation // shared, before)
        after = count + part.span - 1 - before - inputs
        least = int(fixed(axis.before) is None)  # a dynamic crop may need the padded kernel at another size
        yield _AxisPhase(first, count, axis.stride, part._replace(after=larger(after, least)), taps)


class Phase(NamedTuple):
    """The ordinary convolution that computes one phase."""

    destination: Destination
    window: Window
    filters: Filters


def phases(op: ConvTranspose, input: View, destination: Destination, filters: Filters) -> Iterator[Phase]:
    weights = filters.weights
    height, width = destination.view.shape[2:]
    for rows, columns in itertools.product(
        _along_axis(op.window.rows, input.shape[2], height),
        _along_axis(op.window.columns, input.shape[3], width),
    ):
        if 0 in (fixed(rows.outputs), fixed(columns.outputs)):
            continue
        if rows.taps and columns.taps:
            window, share = Window(rows.window_axis, columns.window_axis), weights
            for axis, chosen in ((2, rows.taps), (3, columns.taps)):
                share = Slice(axis, chosen.start, len(chosen), chosen.step)(share)
        else:  # no input reaches these pixels: a window that lies wholly in the padding leaves the bias
            window = Window(rows.window_axis._replace(taps=1, before=height))
            share = filled((*weights.shape[:2], 1, 1), 0, weights.dtype)
        output, *operands = (columns.of(rows.of(v, 2), 3) for v in (destination.view, *destination.operands))
        part = Destination(output, destination.expression, tuple(operands))
        yield Phase(part, window, filters._replace(weights=share))
