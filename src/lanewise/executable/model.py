"""What the compiler makes of a model. It is all plain data."""

from collections.abc import Mapping
from dataclasses import dataclass

from lanewise.executable.steps import StepInfo
from lanewise.executable.template import TemplateHead
from lanewise.graph.node import Array
from lanewise.program.parts import Program
from lanewise.shapes.tape import TapeValue

Code = Mapping[str, bytes]  # by symbol: ELF objects, or LLVM IR for the exporter, which links first


@dataclass(frozen=True, eq=False)
class Template:
    """A subgraph's plan, for all inputs that pass its probes and the guards of its tape."""

    subgraph: int
    words: Array  # see template.py
    room_words: int  # of working memory that it needs at its call site: see `SiteField.ROOM`
    code: Code
    kernels: tuple[str, ...]  # symbols: the task runner's, then the kernels' as the table numbers them
    evaluate: str | None  # the symbol of the tape's interpreter, if there is a tape
    serve: str | None  # the symbol of the workers' loop, if there is work for workers
    constants: tuple[Array, ...]
    threads: int
    steps: tuple[StepInfo[int | TapeValue], ...]
    checks: tuple[tuple[str, str], ...]  # that kernels make: the node, and the text of the error
    holds_data: bool = False  # whether a caller's data, other than dimensions, is compiled in

    @property
    def value_count(self) -> int:
        """Of its tape, on a 64-bit target."""
        return int(self.words[TemplateHead._fields.index("bases_in_room")])


@dataclass(frozen=True)
class CompiledModel:
    program: Program
    code: Code
    drive: str  # the driver's symbol
    walk: str  # the walker's
    templates: tuple[Template, ...]

    @property
    def all_code(self) -> Code:
        codes = self.code, *[template.code for template in self.templates]
        return {symbol: contents for code in codes for symbol, contents in code.items()}
