"""Weighted taps at places that are read from tensors. Each place is tested before it is read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple

from lanewise.codegen.builder import Carried
from lanewise.codegen.values import Index, Pointer, Scalar, Vector
from lanewise.graph.node import FLOAT, INT32, DType
from lanewise.graph.operators.sampling import Sample
from lanewise.kernels.arguments import Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.support.strided import Access, Nest, NestArgument, Strided, StridedArgument

PANEL = 4  # vectors of channels that share the look-up of a tap
_INDICES, _FLOATS = Access(INT32, None), Access(FLOAT, None)


class TapsArgument(NamedTuple, Generic[Word]):
    """Along one axis of the input."""

    indices: StridedArgument[Word]
    weights: StridedArgument[Word]
    length: Word
    extent: Word


class SamplingArguments(NamedTuple, Generic[Word]):
    """Strides are of images, of vectors of channels (or of taps), of rows and of columns."""

    nest: NestArgument[Word]  # the output's images, rows and columns
    output: StridedArgument[Word]
    input: StridedArgument[Word]
    rows: TapsArgument[Word]
    columns: TapsArgument[Word]
    numbers: tuple[StridedArgument[Word], ...]  # of the input image for each output image
    images: Word  # of the input
    channels: Word


@dataclass(frozen=True, kw_only=True)
class Sampling(Kernel):
    """Channels fill the vectors."""

    Arguments = SamplingArguments

    operator: Sample
    dtype: DType  # of the input
    picks_images: bool
    tail: int | None  # channels in a last, partial vector; None if that is not known

    @property
    def label(self) -> str:
        return "sample"

    def lengths(self) -> Mapping[str, int]:
        return {"extents": 3, "strides": 4, "numbers": int(self.picks_images)}

    def emit(self, k: KernelBuilder, own: SamplingArguments[Scalar]) -> None:
        output, input = Strided(k, _FLOATS, own.output), Strided(k, Access(self.dtype, None), own.input)
        for image, y, x in Nest(k, own.nest).places(range(3)):
            source = k.scalar(image)
            for numbers in own.numbers:
                source = k.load_integer(Strided(k, _INDICES, numbers).at([image, 0, 0, 0])).resized(k.word)
            for vector, lane, counts in self._panels(k, own.channels):
                results = [k.splat(self.operator.identity)] * len(counts)
                with k.when(source.within(own.images), results):
                    for row, row_weight in _taps(k, own.rows, image, y, x, results):
                        for column, column_weight in _taps(k, own.columns, image, y, x, results):
                            pixel = input.at([source, vector, row, column]) + lane
                            self._add_tap(input, pixel, row_weight * column_weight, counts, results)
                for i, count in enumerate(counts):
                    k.store(results[i], output.at([image, vector + i, y, x]) + lane, count)

    def _panels(self, k: KernelBuilder, channels: Scalar) -> Iterator[tuple[Index, Index, list[int]]]:
        """The first vector and lane of each run of channels, and the real lanes of its vectors."""
        vectors = channels // k.lanes
        in_panels = vectors // PANEL * PANEL
        for vector in k.range(0, in_panels, PANEL):
            yield vector, 0, [k.lanes] * PANEL
        for vector in k.range(in_panels, vectors):
            yield vector, 0, [k.lanes]
        if self.tail is None:
            for lane in k.range(0, channels % k.lanes):
                yield vectors, lane, [1]
        elif self.tail:
            yield vectors, 0, [self.tail]

    def _add_tap(
        self, input: Strided, pixel: Pointer, weight: Vector, counts: list[int], results: list[Vector]
    ) -> None:
        for i, count in enumerate(counts):
            value = input.k.load_constant(pixel + i * input.strides[1], count, self.dtype).converted(FLOAT)
            if self.operator.kind == "sum":
                results[i] = value.multiply_add(weight, results[i])
            else:
                results[i] = results[i].at_least(value * weight)


def _taps(
    k: KernelBuilder, taps: TapsArgument[Scalar], image: Index, y: Index, x: Index, carry: Carried
) -> Iterator[tuple[Scalar, Vector]]:
    """The index and weight of each tap that lies within the input."""
    indices, weights = Strided(k, _INDICES, taps.indices), Strided(k, _FLOATS, taps.weights)
    extent = taps.extent.resized("i32")
    state = [k.scalar(0), *carry]
    with k.repeat(state) as again:
        tap, *carry[:] = state
        index = k.load_integer(indices.at([image, 0, y, x]) + tap * indices.strides[1])
        with k.when(index.within(extent), carry):
            yield index.resized(k.word), k.broadcast(weights.at([image, 0, y, x]) + tap * weights.strides[1])
        state[:] = [tap + 1, *carry]
        again.append((state[0] < taps.length) & (index < extent))
    carry[:] = state[1:]
