"""What an importer makes of a model file. It keeps the parsed file alive, and is never stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lanewise.graph.node import Array, Node
from lanewise.program.interface import Interface
from lanewise.program.parts import Program

# Builds a subgraph's graph: one node for each input, and one for each output. It is called again for each
# template, so it must reuse the Constant nodes that hold the weights. Inputs by value arrive as constants.
Trace = Callable[[Sequence[Node]], Sequence[Node]]
FallbackFunction = Callable[[Sequence[Array]], Sequence[Array]]


@dataclass(frozen=True)
class Definition:
    """A program, and what the numbers in its calls and fallbacks stand for."""

    program: Program
    subgraphs: Sequence[Trace]
    functions: Sequence[FallbackFunction] = ()


@dataclass(frozen=True)
class Source:
    """`define` is told which optional inputs and which state are fed. The others are constants."""

    interface: Interface
    define: Callable[[frozenset[str]], Definition]

    @property
    def definition(self) -> Definition:
        """For a call that feeds the state, and no optional input."""
        return self.define(self.interface.state_inputs)
