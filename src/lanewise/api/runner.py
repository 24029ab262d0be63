"""How one call runs a model's parts. Whatever watches a call overrides this."""

from collections.abc import Sequence

from lanewise.graph.node import Array
from lanewise.program.source import Fallback, Subgraph
from lanewise.runtime.program import Program


class PartRunner:
    def native(self, part: Subgraph, program: Program, arrays: Sequence[Array]) -> None:
        """`arrays` are the inputs and then the outputs."""
        program.run(arrays)

    def fallback(self, part: Fallback, arrays: Sequence[Array]) -> Sequence[Array]:
        return part.run(arrays)
