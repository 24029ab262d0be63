"""Space-to-batch with its padding, its inverse, and im2col: each value is moved once."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from lanewise.graph.expression import IDENTITY
from lanewise.graph.window import Window
from lanewise.kernels.patches import Patches, PatchesArguments, SlideArgument
from lanewise.kernels.support.strided import Access, StridedArgument
from lanewise.lowering.calls import Sweep
from lanewise.lowering.rules import sweeps
from lanewise.lowering.rules.nests import unit_stride
from lanewise.lowering.views import View
from lanewise.shapes.sizes import ceil_div, unfixed
from lanewise.targets import Target
from lanewise.tuning import costs


class _Span(NamedTuple):
    """Along one axis of a padded image: the same few `phases` of each of some `cells`, from `start`."""

    start: int
    cells: int
    phases: int


def _spans(start: int, count: int, block: int) -> list[_Span]:
    """Part of a cell, whole cells, and part of a cell. Empty ones stay, so all sizes need the same code."""
    if block == 1:
        return [_Span(start, unfixed(count), 1)]
    head = min(-start % block, count)
    cells, tail = divmod(count - head, block)
    return [
        _Span(start, 1, unfixed(head)),
        _Span(start + head, unfixed(cells), block),
        _Span(start + count - tail, 1, unfixed(tail)),
    ]


class SpaceAndBatch(NamedTuple):
    """An image, padded by `widths` and cut into cells of `block` pixels, and the batch of its phases.

    `spare` is the number of lanes after the last channel, which are set to zero.
    """

    space: View
    batch: View
    block: tuple[int, int]
    widths: tuple[tuple[int, int], tuple[int, int]]

    def to_batch(self, spare: int, target: Target) -> Iterator[Sweep]:
        for in_space, in_batch in self._parts():
            yield from copy_channels(in_batch, in_space, spare, target.lanes)
        (top, bottom), (left, right), (_, channels, height, width) = *self.widths, self.space.shape
        across = (0, left + width + right)
        sides = [((0, top), across), ((top + height, bottom), across)]
        sides += [((top, height), (0, left)), ((top, height), (left + width, right))]
        for rows, columns in sides:
            for spans in itertools.product(_spans(*rows, self.block[0]), _spans(*columns, self.block[1])):
                border = self._in_batch(*spans)
                shape = (border.shape[0], channels + spare, *border.shape[2:])
                yield from sweeps.fill(border._replace(shape=shape), 0, target.lanes)

    def to_space(self, spare: int, target: Target) -> Iterator[Sweep]:
        for in_space, in_batch in self._parts():
            yield from copy_channels(in_space, in_batch, spare, target.lanes)

    def _parts(self) -> Iterator[tuple[View, View]]:
        """Pairs of views of the same pixels: (image, channel, cell row, phase, cell column, phase)."""
        (top, _), (left, _), (height, width) = *self.widths, self.space.shape[2:]
        image, channel, row, pixel = self.space.strides
        strides = image, channel, row * self.block[0], row, pixel * self.block[1], pixel
        for y, x in itertools.product(_spans(top, height, self.block[0]), _spans(left, width, self.block[1])):
            in_batch, offset = self._in_batch(y, x), (y.start - top) * row + (x.start - left) * pixel
            yield self.space._replace(shape=in_batch.shape, strides=strides, offset=offset), in_batch

    def _in_batch(self, y: _Span, x: _Span) -> View:
        image, channel, row, pixel = self.batch.strides
        phase = image * self.space.shape[0]
        strides = row, phase * self.block[1], pixel, phase
        corner = *divmod(y.start, self.block[0]), *divmod(x.start, self.block[1])
        return self.batch._replace(
            shape=(*self.space.shape[:2], *y[1:], *x[1:]),
            strides=(image, channel, *strides),
            offset=sum([index * stride for index, stride in zip(corner, strides, strict=True)]),
        )


def copy_channels(output: View, input: View, spare: int, lanes: int) -> Iterator[Sweep]:
    """A copy that also writes zeros to the `spare` lanes after the output's last channel."""
    if not spare:
        yield from sweeps.copy(output, input, lanes)
        return
    channels, start = output.shape[1], 0  # of the last piece, which lies within one block and one vector
    for unit in (*sorted({view.block for view in (output, input) if view.blocked}, reverse=True), lanes):
        start += (channels - 1 - start) // unit * unit
    if start:
        shape = (output.shape[0], start, *output.shape[2:])
        yield from sweeps.copy(output._replace(shape=shape), input._replace(shape=shape), lanes)
    output, input = (view.within_block(start, channels - start) for view in (output, input))
    yield from sweeps.elementwise(IDENTITY, output, [input], lanes, spare=spare)


def patches(output: View, input: View, window: Window, start: int, lanes: int) -> Sweep:
    """Fills `output`, (images, pixels, taps * channels), from output pixel `start` on."""
    batch, channels, height, width = input.shape
    image, channel, row, pixel = input.strides
    rows, columns, across = window.rows, window.columns, window.outputs(height, width)[1]
    piece = min(input.block, lanes) if input.blocked else lanes
    block = input.block if input.blocked else piece
    lane = 1 if input.blocked else channel
    skipped_rows, first = divmod(start, across)
    top = rows.before - skipped_rows * rows.stride
    arguments = PatchesArguments(
        images=batch,
        width=across,
        start=first,
        stop=first + output.shape[1],
        rows=SlideArgument(rows.taps, rows.stride, rows.dilation, top, height),
        columns=SlideArgument(columns.taps, columns.stride, columns.dilation, columns.before, width),
        output=output.address,
        input=StridedArgument(input.address, (image, row, pixel, input.step(1, block), lane)),
    )
    kernel = Patches(Access(input.dtype, unit_stride(lane)), channels, block, piece)
    cycles = math.prod(output.shape) / min(channels, piece) * costs.PATCH_COPY
    return Sweep(kernel, arguments, (output, input), ceil_div(arguments.stop, across), 1, cycles)
