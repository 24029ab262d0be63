"""Runs a definition that is at hand, with no cache of models. `api/compiling.py` is the lazy counterpart."""

from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.compiler.model import compile_model
from lanewise.compiler.templates import Compiler
from lanewise.executable.model import Template
from lanewise.graph.limits import Limits, applying
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Call, Fallback
from lanewise.program.source import Definition, FallbackFunction
from lanewise.runtime.executor import Declared, Executor
from lanewise.runtime.memory import Workspaces


@dataclass(frozen=True)
class DefinitionHost:
    definition: Definition
    compiler: Compiler
    limits: Limits

    def executor(self, inputs: Sequence[KnownTensor], declared: Declared, workspaces: Workspaces) -> Executor:
        """Compiles the templates for these inputs. The executor asks this host for any others."""
        with applying(self.limits):
            model = compile_model(self.definition, inputs, self.compiler).model
        return Executor(model, declared, self, self.limits, workspaces)

    def template(self, call: Call, inputs: Sequence[KnownTensor]) -> Template:
        with applying(self.limits):
            return self.compiler.template(call, self.definition.subgraphs[call.subgraph], inputs).template

    def function(self, fallback: Fallback) -> FallbackFunction:
        return self.definition.functions[fallback.function]
