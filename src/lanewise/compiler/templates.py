"""Plans a subgraph once, for all the dimensions at which planning would go the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lanewise.compiler.constants import PackedConstants
from lanewise.compiler.pipeline import plan_in_passes
from lanewise.compiler.programs import check_plan, compile_plan
from lanewise.compiler.tracing import trace
from lanewise.executable.model import Template
from lanewise.graph.node import Array
from lanewise.program.source import Subgraph, TensorInfo
from lanewise.scheduling.plan import Plan
from lanewise.shapes.recorder import Recorder
from lanewise.shapes.sizes import is_size, slot_of, with_slots
from lanewise.targets import Target


def subgraph_template(
    subgraph: Subgraph,
    arrays: Sequence[Array],
    declared: Mapping[str, TensorInfo],
    target: Target,
    threads: int,
    constants: PackedConstants,
) -> Template:
    recorder = Recorder()
    plan = plan_in_passes(trace(subgraph, arrays, declared, recorder), target, threads)
    check_plan(plan)
    return compile_template(plan, recorder, constants)


def compile_template(plan: Plan, recorder: Recorder, constants: PackedConstants) -> Template:
    # The table's slots come first among the tape's results, as `Template` says.
    gaps = [(i, slot_of(word, recorder).index) for i, word in enumerate(plan.words) if is_size(word)]
    blank = replace(
        plan,
        words=[0 if is_size(word) else word for word in plan.words],
        inputs=with_slots(plan.inputs, recorder),
        outputs=with_slots(plan.outputs, recorder),
        arena_bytes=with_slots(plan.arena_bytes, recorder),
        scratch_bytes=with_slots(plan.scratch_bytes, recorder),
        passes=with_slots(plan.passes, recorder),
        steps=with_slots(plan.steps, recorder),
    )
    compiled = compile_plan(blank, constants)  # packing may pin a size, so the tape comes after
    return Template(compiled, recorder.tape(), np.array(gaps, np.int64).reshape(-1, 2).T)
