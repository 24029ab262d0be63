"""From a plan to its code and packed constants, and so to a program that can run."""

import math
from collections.abc import Callable, Mapping, Sequence

from lanewise.compiler.code import Generator, machine_code, symbol_for
from lanewise.compiler.constants import PackedConstants
from lanewise.compiler.pipeline import plan_graph
from lanewise.driver.walker import Serve, Walk
from lanewise.errors import ModelError
from lanewise.executable.model import CompiledPlan
from lanewise.executable.table import MOST_TASKS
from lanewise.graph.limits import require_within
from lanewise.graph.node import Array, Graph
from lanewise.runtime.memory import Workspaces
from lanewise.runtime.program import Program
from lanewise.scheduling.plan import Plan
from lanewise.shapes.sizes import concrete
from lanewise.targets import Target

GenerateCode = Callable[[Mapping[str, Generator], Target], Mapping[str, bytes]]


def check_plan(plan: Plan) -> None:
    """Against the limits in force, before any memory is asked for."""
    needed = plan.workspace_bytes + sum([buffer.size for buffer in plan.constants])
    needed += sum([math.prod(shape) * dtype.itemsize for shape, dtype in plan.outputs])
    require_within("memory_bytes", needed, "a call needs {} bytes for weights, arena and outputs")
    if any(step.tasks > MOST_TASKS for step in plan.steps):
        raise ModelError(f"a step has more than {MOST_TASKS} tasks")


def compile_plan(
    plan: Plan, constants: PackedConstants, generate: GenerateCode = machine_code
) -> CompiledPlan:
    """For the sizes of the call that was planned, which it pins."""
    target = plan.target
    kernels = tuple([symbol_for(kernel, target) for kernel in plan.kernels])
    generators: dict[str, Generator] = dict(zip(kernels, plan.kernels, strict=True))
    walk, serve = symbol_for(Walk(), target), None
    generators[walk] = Walk()
    if plan.threads > 1:
        serve = symbol_for(Serve(), target)
        generators[serve] = Serve()
    return CompiledPlan(
        target=target,
        table=plan.table,
        code=generate(generators, target),
        kernels=kernels,
        walk=walk,
        serve=serve,
        constants=tuple(constants.load(plan.constants)),
        inputs=concrete(plan.inputs),
        outputs=concrete(plan.outputs),
        arena_bytes=concrete(plan.arena_bytes),
        scratch_bytes=concrete(plan.scratch_bytes),
        threads=plan.threads,
        steps=concrete(plan.steps),
        passes=concrete(plan.passes),
        checks=plan.checks,
    )


def run_graph(graph: Graph, arrays: Sequence[Array], target: Target, threads: int) -> list[Array]:
    """Plans and runs a graph once. The arrays must be in C order and match its inputs."""
    return run_plan(compile_plan(plan_graph(graph, target, threads), PackedConstants()), arrays)


def run_plan(compiled: CompiledPlan, arrays: Sequence[Array]) -> list[Array]:
    program = Program(compiled, Workspaces())
    outputs = program.new_outputs()
    program.run([*arrays, *outputs])
    return outputs
