"""A chain of stages, a band of rows at a time, through buffers that hold only the rows that are in use."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.executable.table import ALIGNMENT
from lanewise.graph.sizes import round_up
from lanewise.graph.window import Slide
from lanewise.lowering.views import Buffer, View, blocked_view
from lanewise.scheduling.fusion import Chain


class Call(NamedTuple):
    """One call of a kernel. A shift, in elements, makes a buffer's top row stand for a later row."""

    kernel: int  # its position in the step
    first: int
    last: int
    input_shift: int = 0
    output_shift: int = 0
    groups: int = 1  # the call is made for each


def even_ranges(count: int, pieces: int) -> list[range]:
    pieces = max(min(pieces, count), 1)
    return [range(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def scratch_views(chain: Chain) -> tuple[list[View], int]:
    """A buffer for the rows of each inner tensor that one band needs, and their total size in bytes."""
    views: list[View] = []
    scratch, size, rows = Buffer("scratch", 0), 0, chain.cut.band
    for producer, consumer in reversed(list(itertools.pairwise(chain.stages))):
        _, channels, height, width = map(int, producer.output.shape)
        rows = min((rows - 1) * consumer.rows.stride + consumer.rows.span, height)
        shape = (1, chain.cut.group_channels or channels, rows, width)
        view = blocked_view(shape, 1, producer.output.block, producer.output.dtype)
        _, block, _, pixel = view.strides
        strides = (0, block, width * pixel, pixel)  # every image uses the same buffer
        views.insert(0, view._replace(buffer=scratch, offset=size // view.dtype.itemsize, strides=strides))
        size += round_up(view.buffer.size, ALIGNMENT)
    return views, size


@dataclass(slots=True)
class _RowBuffer:
    """The rows of an inner tensor that are in scratch: from `top` up to `end`."""

    reader: Slide
    height: int  # of the whole tensor
    capacity: int
    row_stride: int
    top: int = 0
    end: int = 0

    @property
    def shift(self) -> int:
        return -self.top * self.row_stride

    def rows_under(self, rows: range) -> range:
        """Those that the reader needs for these rows of its own output."""
        stride, before = self.reader.stride, int(self.reader.before)
        last_window = (rows.stop - 1) * stride - before
        return range(max(rows.start * stride - before, 0), min(last_window + self.reader.span, self.height))


def strip_calls(chain: Chain, held: Sequence[View], movers: Mapping[int, int]) -> Iterator[list[Call]]:
    """The calls for each strip. `movers` has the kernel that moves rows up within each buffer of `held`."""
    stages, last = chain.stages, chain.stages[-1]
    for strip in even_ranges(last.height, chain.cut.strips):
        buffers = [
            _RowBuffer(consumer.rows, producer.height, int(view.shape[2]), int(view.strides[2]))
            for (producer, consumer), view in zip(itertools.pairwise(stages), held, strict=True)
        ]
        calls: list[Call] = []
        for start in range(strip.start, strip.stop, chain.cut.band):
            band = range(start, min(start + chain.cut.band, strip.stop))
            for kernel, sibling in enumerate(last.siblings, len(stages)):
                if start < sibling.height:
                    calls.append(Call(kernel, start, min(band.stop, sibling.height)))
            calls += _band_calls(chain, band, buffers, movers)
        yield calls


def _band_calls(
    chain: Chain, band: range, buffers: Sequence[_RowBuffer], movers: Mapping[int, int]
) -> list[Call]:
    """Works back from the last stage to find the rows that each buffer lacks, then computes them in order."""
    calls = []
    lacking = {len(buffers): band}  # by stage
    for position, buffer in reversed(list(enumerate(buffers))):
        needed = buffer.rows_under(lacking[position + 1])
        if needed.start >= buffer.end:
            buffer.top = buffer.end = needed.start
        elif needed.stop - buffer.top > buffer.capacity:
            old_shift, buffer.top = buffer.shift, needed.start
            calls.append(Call(movers[position], needed.start, buffer.end, old_shift, buffer.shift))
        if buffer.end >= needed.stop:
            break
        lacking[position] = range(buffer.end, needed.stop)
        buffer.end = needed.stop
    shifts = [0, *[buffer.shift for buffer in buffers], 0]
    for position, rows in reversed(lacking.items()):
        groups = (
            chain.stages[position].groups if buffers else 1
        )  # a lone stage's groups are shared out as tasks
        calls.append(Call(position, rows.start, rows.stop, shifts[position], shifts[position + 1], groups))
    return calls
