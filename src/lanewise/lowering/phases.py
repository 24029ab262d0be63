"""A transposed convolution as one ordinary convolution for each phase of its output. Nothing is scattered."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lanewise.graph.node import FLOAT, Node, constant
from lanewise.graph.operators.movement import Reshape, Slice, Transpose
from lanewise.graph.operators.spatial import ConvTranspose
from lanewise.graph.sizes import ceil_div, fixed
from lanewise.graph.window import Slide, Window
from lanewise.lowering.stages import Result
from lanewise.lowering.views import View


class _Phase(NamedTuple):
    """Along one axis, every `step`-th output of a transposed convolution is an ordinary convolution."""

    first: int
    outputs: int
    step: int
    slide: Slide
    taps: range  # of the filter, in the order in which the convolution meets them

    def of(self, view: View, axis: int) -> View:
        part = view.sliced(axis, self.first, self.outputs, self.step)
        assert part is not None
        return part


def _along_axis(slide: Slide, inputs: int, outputs: int) -> Iterator[_Phase]:
    shared = math.gcd(slide.stride, slide.dilation)
    for first in range(slide.stride):
        count = ceil_div(outputs - first, slide.stride)
        reaching = [
            tap
            for tap in range(slide.taps)
            if (first + slide.before - tap * slide.dilation) % slide.stride == 0
        ]
        taps = range(reaching[-1], -1, -(slide.stride // shared)) if reaching else range(0)
        before = (max(reaching, default=0) * slide.dilation - first - int(slide.before)) // slide.stride
        part = Slide(max(len(taps), 1), 1, slide.dilation // shared, before)
        after = int(count + part.span - 1 - before - inputs)
        least = int(fixed(slide.before) is None)  # a dynamic crop may need the padded kernel at another size
        yield _Phase(first, count, slide.stride, part._replace(after=max(after, least)), taps)


def phases(
    op: ConvTranspose, source: View, result: Result, weights: Node
) -> list[tuple[Result, Window, Node]]:
    """Where each phase goes, its window over the source, and its share of the filters."""
    inputs, outputs, *taps = weights.shape
    grouped = Reshape((op.groups, inputs // op.groups, outputs, *taps))(weights)
    filters = Reshape((op.groups * outputs, inputs // op.groups, *taps))(Transpose((0, 2, 1, 3, 4))(grouped))
    height, width = result.view.shape[2:]
    found = []
    for rows, columns in itertools.product(
        _along_axis(op.window.rows, source.shape[2], height),
        _along_axis(op.window.columns, source.shape[3], width),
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
