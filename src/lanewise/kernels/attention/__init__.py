"""Attention, whose scores exist only in scratch, and only for the queries that are being worked on.

Many queries go in panels, with one in each lane. A few, as in a decoder's step, would leave most lanes empty,
so they go one by one.
"""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass

from lanewise.codegen.values import Index, Scalar
from lanewise.graph.node import FLOAT
from lanewise.kernels.attention.lone import LoneQuery
from lanewise.kernels.attention.panels import QueryPanel
from lanewise.kernels.attention.spec import AttentionArguments, AttentionSpec, AttentionTensors, Tokens
from lanewise.kernels.kernel import Kernel, KernelBuilder
from lanewise.kernels.support.strided import Access, Nest, Strided

_TOKENS = Access(FLOAT, lane_stride=None)


@dataclass(frozen=True, kw_only=True)
class FusedAttention(AttentionSpec, Kernel):
    Arguments = AttentionArguments

    @property
    def label(self) -> str:
        return (
            "attention by query"
            if self.has_few_queries
            else f"attention tile {self.key_tiling.large}x{self.vectors}"
        )

    def lengths(self) -> Mapping[str, int]:
        return {"extents": self.rank, "strides": self.rank, "operands": len(self.operands)}

    def emit(self, k: KernelBuilder, own: AttentionArguments[Scalar]) -> None:
        nest = Nest(k, own.nest)
        tensors = AttentionTensors(
            output=Tokens(k, _TOKENS, own.output),
            queries=Tokens(k, _TOKENS, own.queries),
            keys=Tokens(k, _TOKENS._replace(row_stride=self.key_stride), own.keys),
            values=Tokens(k, _TOKENS, own.values),
            operands=[Strided(k, *pair) for pair in zip(self.operands, own.operands, strict=True)],
            scratch=k.pointer(own.scratch, FLOAT),
        )
        are_few = own.nest.extents[-2] < self.fewest_in_panels
        for batch in nest.places(range(self.rank - 2)):
            if self.has_few_queries is not False:
                with nullcontext() if self.has_few_queries else k.when(are_few):
                    for query in k.range(*nest.bounds[-2]):
                        LoneQuery(self, own, tensors, batch, query).compute()
            if not self.has_few_queries:
                with nullcontext() if self.has_few_queries is False else k.when(~are_few):
                    for first, vectors in self._panels(k, *nest.bounds[-2]):
                        QueryPanel(self, own, tensors, batch, first, vectors).compute()

    def _panels(self, k: KernelBuilder, start: Index, stop: Index) -> Iterator[tuple[Index, int]]:
        """The first query of each, and its vectors. Ever narrower panels take what the whole ones leave."""
        end, vectors = k.scalar(stop + (k.lanes - 1)), self.vectors
        while vectors:
            width = vectors * k.lanes
            whole = start + (end - start) // width * width
            for first in k.range(start, whole, width):
                yield first, vectors
            start, vectors = whole, vectors // 2
