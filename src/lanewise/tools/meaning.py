"""A model run by the NumPy meaning of its operators, with no generated code."""

from collections.abc import Iterator, Mapping

import numpy as np

from lanewise.api.feeds import checked_feeds
from lanewise.compiler.tracing import trace
from lanewise.graph.node import Array, Graph
from lanewise.program.source import Fallback, Source, running_parts


class Evaluation:
    """Iterating gives each subgraph's graph and inputs, and evaluates it only when the next is asked for.

    One in a loop is given on its first trip only.
    """

    def __init__(self, source: Source, feeds: Mapping[str, Array]) -> None:
        self._source, self._values = source, checked_feeds(source, feeds)
        self.parts = source.parts(frozenset(i.name for i in source.optional_inputs if i.name in feeds))

    def __iter__(self) -> Iterator[tuple[Graph, list[Array]]]:
        seen: set[tuple[str, ...]] = set()
        for part, arrays in running_parts(self.parts, self._values):
            if isinstance(part, Fallback):
                self._values.update(zip(part.outputs, part.run(arrays), strict=True))
                continue
            graph = trace(part, arrays, self._source.declared)
            if part.outputs not in seen:
                seen.add(part.outputs)
                yield graph, arrays
            results = [np.asarray(result, order="C") for result in graph.evaluate(*arrays)]
            self._values.update(zip(part.outputs, results, strict=True))

    def outputs(self) -> list[Array]:
        for _ in self:
            pass
        return [np.asarray(self._values[info.name], info.dtype) for info in self._source.outputs]
