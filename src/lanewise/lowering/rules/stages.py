"""What the rules are given, and what those that make stages have in common."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.graph.expression import IDENTITY, Expression
from lanewise.graph.node import Node
from lanewise.graph.operators.fused import Fused
from lanewise.graph.window import POINTWISE, Window, WindowAxis
from lanewise.kernels.support.image import Epilogue, ImageKernel
from lanewise.lowering.calls import Stage
from lanewise.lowering.images import layout_of
from lanewise.lowering.layouts.site import NodeViews
from lanewise.lowering.methods import Method
from lanewise.lowering.views import View
from lanewise.shapes.sizes import Dim, Real, Size, ceil_div, fixed, specialise
from lanewise.targets import Target
from lanewise.tuning import costs
from lanewise.tuning.chooser import Chooser

SWAPPED = (0, 1, 3, 2)  # rows for columns


class Destination(NamedTuple):
    """Where a stage's values go, and through which expression. Operands have the view's shape."""

    view: View
    expression: Expression = IDENTITY
    operands: tuple[View, ...] = ()

    def transposed(self, order: Sequence[int]) -> "Destination":
        operands = tuple([operand.transposed(order) for operand in self.operands])
        return Destination(self.view.transposed(order), self.expression, operands)

    def epilogue(self, lanes: int, groups: int = 1, also_accessed: Sequence[View] = ()) -> Epilogue:
        """A last, partial vector of channels is accessed whole only if every view has room for that."""
        views = (self.view, *self.operands, *also_accessed)
        has_room = groups == 1 and all(view.padded or not layout_of(view, lanes).block for view in views)
        tail = 0 if has_room else specialise(self.view.shape[1] // groups % lanes)
        operands = tuple(
            [layout_of(v, lanes)._replace(same_rows=fixed(v.strides[2]) == 0) for v in self.operands]
        )
        return Epilogue(layout_of(self.view, lanes), self.expression, operands, tail)


class PlacedNode(NamedTuple):
    """A node with what the earlier phases chose for it."""

    node: Node
    views: NodeViews
    method: Method | None
    target: Target
    chooser: Chooser

    @property
    def destination(self) -> Destination:
        return Destination(self.views.output, Fused.of(self.node).expression, self.views.operands)


def is_column(input: View, output: View, window: Window) -> bool:
    """Tiles lie along rows, so a filter that slides down an image one pixel wide would get tiles of one."""
    return window != POINTWISE and fixed(input.shape[3]) == fixed(output.shape[3]) == 1


def as_row(input: View, destination: Destination, window: Window) -> tuple[View, Destination, Window]:
    return input.transposed(SWAPPED), destination.transposed(SWAPPED), Window(window.columns, window.rows)


def new_stage(
    kernel: ImageKernel, input: View, destination: Destination, window: Window | None, lanes: int, work: Real
) -> Stage:
    """One that keeps channels apart. `work` is the cycles for a vector of results, before the epilogue."""
    output, expression, operands = destination
    return Stage(
        kernel=kernel,
        input=input,
        output=output,
        operands=operands,
        window=window,
        channels=output.shape[1],
        channel_unit=channel_unit(lanes, input, output, *operands),
        cycles=vector_count(output, lanes) * (work + costs.STORE + costs.expression(expression)),
    )


def vector_count(image: View, lanes: int) -> Dim:
    batch, channels, height, width = image.shape
    return batch * ceil_div(channels, lanes) * height * width


def channel_unit(unit: int, *views: View) -> int:
    """A group of channels must start a block in every view."""
    return math.lcm(unit, *[view.block for view in views])


def window_spec(window: Window) -> Window:
    """The window as a kernel knows it: with bounds of the padding, which a dynamic size can change."""
    if window == POINTWISE:
        return POINTWISE

    def bound(axis: WindowAxis, pad: Dim) -> int:
        return axis.span - 1 if isinstance(pad, Size) and pad < axis.span else max(specialise(pad), 0)

    rows, columns = window.rows, window.columns
    padded = int(
        any((isinstance(pad, Size) and rows.span > 1) or pad > 0 for pad in (rows.before, rows.after))
    )
    return Window(
        rows._replace(before=padded, after=padded),
        columns._replace(before=bound(columns, columns.before), after=bound(columns, columns.after)),
    )
