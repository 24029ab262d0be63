"""Sums, products, extremes and their positions along axes of a strided tensor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Generic, NamedTuple

from lanewise.codegen.values import Index, Scalar, Vector
from lanewise.graph.node import FLOAT
from lanewise.graph.operators.arithmetic import Reduce
from lanewise.kernels.arguments import Word
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.support.strided import (
    UNKNOWN,
    Access,
    KnownExtent,
    Nest,
    NestArgument,
    Strided,
    StridedArgument,
)

_COMBINE: dict[str, Callable[[Vector, Vector], Vector]] = {
    "sum": Vector.__add__,
    "prod": Vector.__mul__,
    "max": Vector.at_least,
    "min": Vector.at_most,
}
_CHAINS = 4  # independent totals, to hide the latency of combining


class ReductionArguments(NamedTuple, Generic[Word]):
    nest: NestArgument[Word]
    output: StridedArgument[Word]
    input: StridedArgument[Word]


@dataclass(frozen=True, kw_only=True)
class Reduction(Kernel):
    """The axes are `kept` kept ones, then `reduced` reduced ones, then the one that fills vectors.

    That last axis is kept unless `across_lanes`.
    """

    Arguments = ReductionArguments

    operator: Reduce  # its axes are not used
    output: Access
    input: Access
    kept: int
    reduced: int
    columns: KnownExtent
    across_lanes: bool

    @property
    def label(self) -> str:
        return f"reduce {self.operator.kind}"

    def lengths(self) -> Mapping[str, int]:
        return dict.fromkeys(("extents", "strides"), self.kept + self.reduced + 1)

    def emit(self, k: KernelBuilder, own: ReductionArguments[Scalar]) -> None:
        nest = Nest(k, own.nest)
        output, input = Strided(k, self.output, own.output), Strided(k, self.input, own.input)
        for outer in nest.places(range(self.kept)):
            place = [*outer, *[0] * self.reduced]
            if self.across_lanes:
                total = self._along_lanes(k, nest, input, outer)
                output.store(k.cast(total, self.output.dtype), output.at([*place, 0]), 1)
                continue
            for column, count in nest.pieces(len(place), self.columns, k.lanes):
                method = self._position if self.operator.finds_index else self._per_lane
                totals = method(k, nest, input, outer, column, count)
                output.store(k.cast(totals, self.output.dtype), output.at([*place, column]), count)

    def _per_lane(
        self, k: KernelBuilder, nest: Nest, input: Strided, outer: list[Index], column: Index, count: int
    ) -> Vector:
        combine, innermost = _COMBINE[self.operator.kind], self.kept + self.reduced - 1
        totals = [k.splat(self.operator.identity)] * _CHAINS
        for middle in nest.places(range(self.kept, innermost), totals):
            for index, length in nest.pieces(innermost, UNKNOWN, _CHAINS, totals):
                pointer = input.at([*outer, *middle, index, column])
                for i in range(length):
                    value = input.load(pointer + i * input.strides[innermost], count)
                    totals[i] = combine(totals[i], k.cast(value, FLOAT))
        return reduce(combine, totals)

    def _along_lanes(self, k: KernelBuilder, nest: Nest, input: Strided, outer: list[Index]) -> Vector:
        combine, identity = _COMBINE[self.operator.kind], k.splat(self.operator.identity)
        totals = [identity]
        for middle in nest.places(range(self.kept, self.kept + self.reduced), totals):
            for column, count in nest.pieces(self.kept + self.reduced, self.columns, k.lanes, totals):
                value = k.cast(input.load(input.at([*outer, *middle, column]), count), FLOAT)
                real = [lane if lane < count else k.lanes + lane for lane in range(k.lanes)]
                totals[0] = combine(totals[0], value.shuffle(real, identity))
        total, distance = totals[0], k.lanes
        while distance := distance // 2:
            total = combine(total, total.shuffle([lane ^ distance for lane in range(k.lanes)]))
        return total

    def _position(
        self, k: KernelBuilder, nest: Nest, input: Strided, outer: list[Index], column: Index, count: int
    ) -> Vector:
        best = [k.splat(self.operator.identity), k.splat(0)]
        for (index,) in nest.places([self.kept], best):
            value = k.cast(input.load(input.at([*outer, index, column]), count), FLOAT)
            better = value > best[0] if self.operator.kind == "argmax" else value < best[0]
            best[:] = best[0].replaced(better, value), best[1].replaced(better, k.index_vector(index))
        return best[1]
