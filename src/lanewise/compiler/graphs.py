"""A single graph as a model, for `ops` and for the tools that compare parts of one."""

from collections.abc import Sequence
from dataclasses import replace

from lanewise.compiler.model import compile_model
from lanewise.compiler.templates import Compiler
from lanewise.executable.model import CompiledModel
from lanewise.graph.node import Array, DType, Graph
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Block, Call, Program
from lanewise.program.source import Definition, Trace
from lanewise.runtime.executor import Executor
from lanewise.shapes.sizes import specialise, specialise_within


def one_call(inputs: Sequence[DType], outputs: Sequence[DType], trace: Trace) -> Definition:
    types = {f"tensor {number}": dtype for number, dtype in enumerate([*inputs, *outputs])}
    read, written = tuple(types)[: len(inputs)], tuple(types)[len(inputs) :]
    return Definition(Program(read, Block((Call(0, read, written),), written), types), [trace])


def compile_graph(graph: Graph, compiler: Compiler) -> CompiledModel:
    """For the sizes that the graph has now, which its executor must declare."""
    inputs, outputs = ([node.dtype for node in nodes] for nodes in (graph.inputs, graph.outputs))
    known = [KnownTensor(specialise(x.shape), x.dtype, (True,) * x.rank) for x in graph.inputs]
    plan = compiler.plan
    compiler = replace(compiler, plan=lambda _, *machine: specialise_within(plan(graph, *machine)))
    return compile_model(one_call(inputs, outputs, lambda _: graph.outputs), known, compiler).model


def run_graph(graph: Graph, arrays: Sequence[Array], compiler: Compiler) -> list[Array]:
    """The arrays must be in C order and match the graph's inputs."""
    return Executor(compile_graph(graph, compiler), [array.shape for array in arrays]).run(arrays)
