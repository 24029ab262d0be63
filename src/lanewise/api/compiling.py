"""Parses and compiles a loaded model when that is first needed, so that a warm load imports no compiler."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.api.stored import StoredModel
from lanewise.executable.model import Template
from lanewise.forking import imported, lock_of
from lanewise.graph.limits import applying
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Call, Fallback
from lanewise.program.source import Definition, FallbackFunction, Source
from lanewise.targets import Target

if TYPE_CHECKING:
    from lanewise.compiler.model import Compilation
    from lanewise.compiler.templates import Compiler


class LazyCompiler:
    def __init__(
        self, origin: Origin, options: LoadOptions, target: Target, threads: int, stored: StoredModel
    ) -> None:
        self._origin, self.options, self.stored = origin, options, stored
        self._target, self._threads = target, threads
        self._source: Source | None = None
        self._compiler: Compiler | None = None

    def source(self) -> Source:
        with lock_of(self), applying(self.options.limits):
            if self._source is None:
                options = self.options
                self._source = self._origin.source(
                    options.fallback,
                    options.signature,
                    options.shapes,
                    options.exposes_variables,
                    options.ends,
                )
            return self._source

    def definition(self, optional_inputs: frozenset[str]) -> Definition:
        source = self.source()
        with applying(self.options.limits):
            return source.define(optional_inputs | source.interface.state_inputs)

    def compiler(self) -> "Compiler":
        module = imported("lanewise.compiler.templates")
        with lock_of(self):
            if self._compiler is None:
                constants = module.PackedConstants(self.stored.constants)
                self._compiler = module.Compiler(self._target, self._threads, constants)
            return self._compiler

    def compile_model(self, optional_inputs: frozenset[str], inputs: Sequence[KnownTensor]) -> "Compilation":
        definition, module = self.definition(optional_inputs), imported("lanewise.compiler.model")
        with applying(self.options.limits):
            compilation: Compilation = module.compile_model(definition, inputs, self.compiler())
        return compilation

    def forget(self) -> None:
        """Frees the parsed file. Only packed weights are then kept."""
        self._source = self._compiler = None


@dataclass(frozen=True)
class SourceHost:
    """The `Host` of a model's program. Only the one that is fed no optional input is stored."""

    lazy: LazyCompiler
    optional_inputs: frozenset[str]

    @cached_property
    def _definition(self) -> Definition:
        return self.lazy.definition(self.optional_inputs)

    def template(self, call: Call, inputs: Sequence[KnownTensor]) -> Template:
        trace = self._definition.subgraphs[call.subgraph]
        with applying(self.lazy.options.limits):
            template = self.lazy.compiler().template(call, trace, inputs).template
        if not self.optional_inputs:
            self.lazy.stored.append(template)
        return template

    def function(self, fallback: Fallback) -> FallbackFunction:
        return self._definition.functions[fallback.function]
