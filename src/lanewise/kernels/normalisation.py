"""Layer and RMS normalisation over the channels of each pixel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Scalar, Vector
from lanewise.graph.operators.rowwise import NormaliseChannels
from lanewise.kernels.arguments import Word
from lanewise.kernels.kernel import KernelBuilder
from lanewise.kernels.reduction import inverse_deviation
from lanewise.kernels.support.image import Epilogue, Image, ImageKernel, Layout, Output
from lanewise.kernels.support.rows import combined_lanes, first_lanes
from lanewise.kernels.support.tiles import Tiling

_TILING = Tiling(4, 4)  # the sums of several pixels hide each other's latency


class NormalisationArguments(NamedTuple, Generic[Word]):
    channels: Word


@dataclass(frozen=True, kw_only=True)
class ChannelNormalisation(ImageKernel):
    """The variance is summed about the mean, in a second pass, so that a large mean costs no precision."""

    Arguments = NormalisationArguments

    operator: NormaliseChannels
    input: Layout
    epilogue: Epilogue
    last_vector: int  # channels left over after the whole vectors

    @property
    def label(self) -> str:
        return "layer norm" if self.operator.centred else "RMS norm"

    def emit(
        self, k: KernelBuilder, input: Image, output: Output, own: NormalisationArguments[Scalar]
    ) -> None:
        for y, width in output.rows():
            for x, size in _TILING.walk(k, width):
                self._emit_tile(input, output, own.channels, y, x, size)

    def _emit_tile(
        self, input: Image, output: Output, channels: Scalar, y: Index, x: Index, size: int
    ) -> None:
        k, count = input.k, input.k.index_vector(channels)
        means = [k.splat(0)] * size

        def centred(vector: Index, lanes: int) -> list[Vector]:
            first = input.at(y, x, vector)
            return [input.load(first + i * input.pixel_stride, lanes) - means[i] for i in range(size)]

        def totals(add: Callable[[Vector, Vector], Vector]) -> list[Vector]:
            sums, whole = [k.splat(0)] * size, channels // k.lanes
            for vector in k.range(0, whole, carry=sums):
                sums[:] = map(add, sums, centred(vector, k.lanes))
            if self.last_vector:
                rest = [first_lanes(value, self.last_vector, 0) for value in centred(whole, self.last_vector)]
                sums[:] = map(add, sums, rest)
            return [combined_lanes("sum", total) for total in sums]

        if self.operator.centred:
            means = [total / count for total in totals(Vector.__add__)]
        squares = totals(lambda total, value: value.multiply_add(value, total))
        scales = [inverse_deviation(total, count, self.operator.epsilon) for total in squares]
        for vector, (lanes,) in output.panels():
            output.store(list(map(Vector.__mul__, centred(vector, lanes), scales)), y, x, vector, lanes)
