"""A window operator cut into bands of rows, each a smaller one with its own padding.

Not every kernel can share a step with the conversions around it. Band by band, what lies between them
stays small all the same.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from lanewise.graph.window import Window
from lanewise.shapes.sizes import ceil_div, holds_sizes, unfixed


class Band(NamedTuple):
    """`window` makes the result from `first_row` on out of these `rows` of the input."""

    rows: range
    first_row: int
    window: Window


def bands(window: Window, transposed: bool, inputs: int, outputs: int, count: int) -> Iterator[Band]:
    """Up to `count` of them, for so many rows of input and output."""
    slide = window.rows
    stride, before, span = slide.stride, slide.before, slide.span

    def reach(first: int, end: int) -> tuple[int, int]:
        if transposed:
            return (first + before - span + 1) // stride, ceil_div(end + before, stride)
        return first * stride - before, (end - 1) * stride - before + span

    unit = stride if transposed else 1  # so that all bands have the same phases
    even = {outputs * i // count // unit * unit for i in range(count)}
    cuts = sorted(cut for cut in even if cut and reach(0, cut)[1] > 0 and reach(cut, outputs)[0] < inputs)
    for first, end in itertools.pairwise([0, *cuts, outputs]):
        low, high = reach(first, end)
        top = max(low, 0) if first else 0
        bottom = inputs if end == outputs else min(high, inputs)
        if transposed:
            pads = first + before - top * stride, (bottom - 1) * stride + span - before - end
        else:
            pads = top - low, slide.after if end == outputs else high - bottom
        if transposed or holds_sizes(slide) or before or slide.after:
            pads = unfixed(pads[0]), unfixed(pads[1])  # so that bands share their code
        rows = slide._replace(before=pads[0], after=pads[1])
        yield Band(range(top, bottom), first, Window(rows, window.columns))
