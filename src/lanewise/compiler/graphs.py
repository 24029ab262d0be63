"""A single graph as a model, for the tools that compare parts of one."""

from collections.abc import Sequence
from dataclasses import replace

from lanewise.compiler.model import compile_model
from lanewise.compiler.templates import Compiler
from lanewise.executable.model import CompiledModel
from lanewise.graph.node import Array, Graph
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Block, Call, Program
from lanewise.program.source import Definition
from lanewise.runtime.executor import Executor
from lanewise.shapes.sizes import concrete


def compile_graph(graph: Graph, compiler: Compiler) -> CompiledModel:
    """For the sizes that the graph has now."""
    names = [f"tensor {number}" for number in range(len(graph.inputs) + len(graph.outputs))]
    inputs, outputs = tuple(names[: len(graph.inputs)]), tuple(names[len(graph.inputs) :])
    types = {name: node.dtype for name, node in zip(names, graph.inputs + graph.outputs, strict=True)}
    program = Program(inputs, Block((Call(0, inputs, outputs),), outputs), types)
    known = [KnownTensor(concrete(x.shape), x.dtype, (True,) * x.rank) for x in graph.inputs]
    plan = compiler.plan
    compiler = replace(compiler, plan=lambda _, *machine: concrete(plan(graph, *machine)), is_final=True)
    return compile_model(Definition(program, [lambda _: graph.outputs]), known, compiler).model


def run_graph(graph: Graph, arrays: Sequence[Array], compiler: Compiler) -> list[Array]:
    """The arrays must be in C order and match the graph's inputs."""
    return Executor(compile_graph(graph, compiler)).run(arrays)
