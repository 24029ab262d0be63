"""Sums, products, extremes and their positions along axes of a strided tensor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from lanewise.codegen.values import Index, Vector
from lanewise.graph.operators.arithmetic import Reduce
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.strided import Access, Nest, Strided

_COMBINE: dict[str, Callable[[Vector, Vector], Vector]] = {
    "sum": Vector.__add__,
    "prod": Vector.__mul__,
    "max": Vector.at_least,
    "min": Vector.at_most,
}
_CHAINS = 4  # independent totals, to hide the latency of combining


@dataclass(frozen=True)
class Reduction(Kernel):
    """The axes are `kept` kept ones, then `reduced` reduced ones, then the one that fills vectors.

    That last axis is kept unless `across_lanes`. The record is the nest, the target and the source.
    """

    operator: Reduce  # its axes are not used
    target: Access
    source: Access
    kept: int
    reduced: int
    columns: int | None
    across_lanes: bool = False

    @property
    def label(self) -> str:
        return f"reduce {self.operator.kind}"

    def emit(self, k: KernelBuilder) -> None:
        rank = self.kept + self.reduced + 1
        nest, target, source = Nest(k, rank), Strided(k, self.target, rank), Strided(k, self.source, rank)
        for outer in nest.places(range(self.kept)):
            place = [*outer, *[0] * self.reduced]
            if self.across_lanes:
                target.store(self._along_lanes(k, nest, source, outer), target.at([*place, 0]), 1)
                continue
            for column, count in nest.pieces(rank - 1, self.columns, k.lanes):
                method = self._position if self.operator.finds_index else self._per_lane
                target.store(
                    method(k, nest, source, outer, column, count), target.at([*place, column]), count
                )

    def _per_lane(
        self, k: KernelBuilder, nest: Nest, source: Strided, outer: list[Index], column: Index, count: int
    ) -> Vector:
        combine, innermost = _COMBINE[self.operator.kind], self.kept + self.reduced - 1
        totals = [k.splat(self.operator.identity)] * _CHAINS
        for middle in nest.places(range(self.kept, innermost), totals):
            for index, length in nest.pieces(innermost, None, _CHAINS, totals):
                pointer = source.at([*outer, *middle, index, column])
                for i in range(length):
                    totals[i] = combine(
                        totals[i], source.load(pointer + i * source.strides[innermost], count)
                    )
        return reduce(combine, totals)

    def _along_lanes(self, k: KernelBuilder, nest: Nest, source: Strided, outer: list[Index]) -> Vector:
        combine, identity = _COMBINE[self.operator.kind], k.splat(self.operator.identity)
        totals = [identity]
        for middle in nest.places(range(self.kept, self.kept + self.reduced), totals):
            for column, count in nest.pieces(self.kept + self.reduced, self.columns, k.lanes, totals):
                value = source.load(source.at([*outer, *middle, column]), count)
                real = [lane if lane < count else k.lanes + lane for lane in range(k.lanes)]
                totals[0] = combine(totals[0], value.shuffle(real, identity))
        total, distance = totals[0], k.lanes
        while distance := distance // 2:
            total = combine(total, total.shuffle([lane ^ distance for lane in range(k.lanes)]))
        return total

    def _position(
        self, k: KernelBuilder, nest: Nest, source: Strided, outer: list[Index], column: Index, count: int
    ) -> Vector:
        best = [k.splat(self.operator.identity), k.splat(0)]
        for (index,) in nest.places([self.kept], best):
            value = source.load(source.at([*outer, index, column]), count)
            better = value > best[0] if self.operator.kind == "argmax" else value < best[0]
            best[:] = best[0].replaced(better, value), best[1].replaced(better, k.index_vector(index))
        return best[1]
