"""A chain of stages, a band of rows at a time, through buffers that hold only the rows that are in use."""

import itertools
from collections.abc import Iterator, Sequence

from lanewise.lowering.operations import Stage
from lanewise.lowering.views import Buffer, View, blocked_view
from lanewise.scheduling.fusion import Cut

# The kernel's position in the step, first, last, the source's and the target's shift, and for how many groups
# it is made. A plan has thousands, which is why this is no NamedTuple.
Call = tuple[int, int, int, int, int, int]


def even_ranges(count: int, pieces: int) -> list[range]:
    pieces = max(min(pieces, count), 1)
    return [range(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def scratch_views(chain: Sequence[Stage], cut: Cut) -> tuple[list[View], int]:
    """A buffer for the rows of each inner tensor that one band needs, and their total size."""
    views: list[View] = []
    scratch, rows = Buffer("scratch", 0), cut.band
    for producer, consumer in reversed(list(itertools.pairwise(chain))):
        _, channels, height, width = map(int, producer.target.shape)
        rows = min((rows - 1) * consumer.rows.stride + consumer.rows.span, height)
        view = blocked_view((1, cut.group_channels or channels, rows, width), 1, producer.target.block)
        _, block, _, pixel = view.strides
        # With one pixel to a row, kernels take the row stride for the pixel stride; here they are equal.
        strides = (0, block, width * pixel, pixel)
        views.insert(0, view._replace(buffer=scratch, offset=scratch.size // 4, strides=strides))
        scratch.size += view.buffer.size + -view.buffer.size % 64
    return views, scratch.size


def band_calls(
    chain: Sequence[Stage], held: Sequence[View], movers: dict[int, int], cut: Cut
) -> Iterator[list[Call]]:
    """The calls for each part of the last stage's rows. Each earlier stage keeps just ahead of the next."""
    count = len(chain)
    slides = [stage.rows for stage in chain[1:]]
    links = [
        (slide.stride, int(slide.before), slide.span, int(stage.target.shape[2]), int(view.shape[2]))
        for slide, stage, view in zip(slides, chain, held, strict=False)
    ]
    pitches = [*[int(view.strides[2]) for view in held], 0]  # the 0 serves both ends of the chain
    repeats = [stage.groups if count > 1 else 1 for stage in chain]  # a lone stage's groups are the tasks'
    siblings = list(enumerate([int(sibling.target.shape[2]) for sibling in chain[-1].siblings], count))
    for rows in even_ranges(int(chain[-1].target.shape[2]), cut.parts):
        calls: list[Call] = []
        tops = [0] * count  # the row at the top of each buffer
        done = [0] * count  # the first row that is not yet in it
        for start in range(rows.start, rows.stop, cut.band):
            first, last = start, min(start + cut.band, rows.stop)
            calls += [(i, first, min(last, height), 0, 0, 1) for i, height in siblings if first < height]
            wanted = [(count - 1, first, last)]
            for i in range(count - 2, -1, -1):
                stride, before, span, height, room = links[i]
                low, high = max(first * stride - before, 0), min((last - 1) * stride - before + span, height)
                if low >= done[i]:
                    tops[i] = done[i] = low
                elif high - tops[i] > room:
                    calls.append((movers[i], low, done[i], -tops[i] * pitches[i], -low * pitches[i], 1))
                    tops[i] = low
                if done[i] >= high:
                    break
                first, last, done[i] = done[i], high, high
                wanted.append((i, first, last))
            for i, first, last in reversed(wanted):
                calls.append(
                    (i, first, last, -tops[i - 1] * pitches[i - 1], -tops[i] * pitches[i], repeats[i])
                )
        yield calls
