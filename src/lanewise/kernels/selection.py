"""Moving channels across vector boundaries: unaligned joins and splits, shuffles, repeats and padding."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Generic, NamedTuple

import numpy as np

from lanewise.codegen.values import Index, Scalar, Vector
from lanewise.graph.operators.fused import OverlapAdd, Pick
from lanewise.kernels.arguments import NoArguments, Word
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.support.image import Epilogue, Image, ImageArgument, ImageKernel, Layout, Output


class SelectionArguments(NamedTuple, Generic[Word]):
    others: tuple[ImageArgument[Word], ...]  # the inputs after the first


@dataclass(frozen=True, kw_only=True)
class Selection(ImageKernel):
    """Each output vector is shuffled together from the vectors that hold its channels."""

    Arguments = SelectionArguments

    picks: tuple[Pick | None, ...]
    input: Layout
    others: tuple[Layout, ...]
    readable: tuple[int, ...]  # channels of each input that may be read, spare lanes included
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return f"select {len(self.picks)} channels"

    def lengths(self) -> Mapping[str, int]:
        return {**super().lengths(), "others": len(self.others)}

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: SelectionArguments[Scalar]) -> None:
        inputs = [input, *[Image(k, *pair) for pair in zip(self.others, own.others, strict=True)]]
        for y, x, vector, span, count in _vectors(output, len(self.picks)):
            output.store([_picked(inputs, self.readable, self.picks[span], y, x)], y, x, vector, count)


@dataclass(frozen=True, kw_only=True)
class OverlapAdding(ImageKernel):
    """The sum of a selection from each pixel under a window."""

    operator: OverlapAdd
    input: Layout
    readable: int  # channels of the input that may be read, spare lanes included
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return "overlap and add {}x{}".format(*self.operator.taps)

    def emit(self, k: KernelBuilder, input: Image, output: Output, own: NoArguments) -> None:
        taps = list(zip(np.ndindex(self.operator.taps), self.operator.picks, strict=True))
        for y, x, vector, span, count in _vectors(output, len(self.operator.picks[0])):
            terms = [
                _picked([input], [self.readable], picks[span], y + row, x + column)
                for (row, column), picks in taps
            ]
            output.store([reduce(Vector.__add__, terms)], y, x, vector, count)


def _vectors(output: Output, channels: int) -> Iterator[tuple[Index, Index, int, slice, int]]:
    """A pixel's row and column, one of its vectors, that vector's channels, and how many lanes to store."""
    k = output.k
    for y, width in output.rows():
        for x in k.range(0, width, nonempty=True):
            for vector, first in enumerate(range(0, channels, k.lanes)):
                count = min(channels - first, k.lanes) if output.epilogue.tail else k.lanes
                yield y, x, vector, slice(first, first + k.lanes), count


def _picked(
    inputs: Sequence[Image], readable: Sequence[int], picks: Sequence[Pick | None], y: Index, x: Index
) -> Vector:
    k = inputs[0].k
    # For each input vector that is needed, the shuffle that takes its lanes and keeps the others.
    shuffles: dict[tuple[int, int], list[int]] = {}
    for lane, pick in enumerate(picks):
        if pick:
            vector, its_lane = divmod(pick.channel, k.lanes)
            shuffles.setdefault((pick.input, vector), list(range(k.lanes)))[lane] = k.lanes + its_lane
    result = k.splat(0, inputs[0].layout.dtype)
    for (number, vector), lanes in shuffles.items():
        count = min(k.lanes, readable[number] - vector * k.lanes)
        result = result.shuffle(lanes, inputs[number].load(inputs[number].at(y, x, vector), count))
    return result
