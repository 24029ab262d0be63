"""Where in its window each result of a max pool came from."""

import math
from collections.abc import Callable, Sequence
from itertools import product

from lanewise.errors import ModelError
from lanewise.graph.expression import X, Y, Z, argument, call
from lanewise.graph.node import Node
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Broadcast, Slice
from lanewise.graph.window import WindowAxis
from lanewise.importers.compositions.shaping import pad

MOST_CELLS = 256  # of a window, each of which is a node
_IF_PEAK = Map(call("where", call("equal", X, Y), Z, argument(3)))


def first_peaks(
    x: Node,
    peaks: Node,
    axes: Sequence[WindowAxis],
    label: Callable[[tuple[int, ...]], Node],
    by_columns: bool = False,
) -> Node:
    """For each window, the `label` of its first cell that equals its peak. Axes from the third are pooled."""
    if math.prod([window_axis.taps for window_axis in axes]) > MOST_CELLS:
        raise ModelError(f"cannot find the indices in a window of more than {MOST_CELLS} cells")
    padded = pad(
        x, [(0, 0), (0, 0), *[(window_axis.before, window_axis.after) for window_axis in axes]], fill=math.nan
    )
    cells = list(product(*[range(window_axis.taps) for window_axis in axes]))
    *earlier, last = sorted(cells, key=lambda cell: cell[::-1]) if by_columns else cells
    found = label(last)
    for cell in reversed(earlier):
        met = padded
        for axis, (window_axis, tap) in enumerate(zip(axes, cell, strict=True), 2):
            met = Slice(axis, tap * window_axis.dilation, peaks.shape[axis], window_axis.stride)(met)
        found = _IF_PEAK(met, peaks, label(cell), found)
    return found if earlier else Broadcast(peaks.shape)(found)
