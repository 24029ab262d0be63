"""A choice between two branches.

One that the data decides is an `If` of the program. One that only shapes decide is a single import rule, if
each side is at most one subgraph: tracing then builds the side that is taken, so the choice costs nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

from lanewise.errors import ModelError
from lanewise.graph.node import INT32, DType, Node
from lanewise.importers.compositions.decompositions import cast
from lanewise.importers.compositions.shaping import integers
from lanewise.importers.dtypes import BOOL
from lanewise.importers.rules.operation import Body, Operation, captured_names
from lanewise.importers.rules.registry import ImportRule, OperandInfo
from lanewise.program.parts import Block, Call
from lanewise.program.source import Trace


def branching(op: Operation, first: Body, second: Body) -> Operation:
    """The operation, whose inputs are then its condition and what its sides read from outside."""
    if not op.inputs or not op.inputs[0]:
        raise ModelError("has no condition")
    if not len(first.outputs) == len(second.outputs) == len(op.outputs):
        counts = f"{len(first.outputs)} and {len(second.outputs)}"
        raise ModelError(f"has {len(op.outputs)} outputs, but its branches give {counts}")
    if not all(first.outputs + second.outputs):
        raise ModelError("an output of a branch has no name")
    sides = replace(first, inputs=()), replace(second, inputs=())
    return replace(op, inputs=(op.inputs[0], *captured_names(*sides)), attributes={}, sides=sides)


def without_unread_outputs(op: Operation) -> Operation:
    sides = [replace(side, outputs=tuple(compress(side.outputs, op.outputs))) for side in op.sides]
    return replace(op, outputs=tuple(filter(None, op.outputs)), sides=tuple(sides))


def check_condition(condition: OperandInfo) -> None:
    if condition.dtype != BOOL:
        raise ModelError(f"the condition must be bool, not {condition.dtype}")


def is_true(condition: Node) -> bool:
    if any(extent != 1 for extent in condition.shape):
        raise ModelError(f"the condition must have one element, but has shape {condition.shape}")
    return bool(integers(cast(condition, INT32))[0])


def merged_results(sides: Sequence[Sequence[OperandInfo]]) -> list[OperandInfo]:
    """What is known of the branch's outputs, given the results of each side that can run."""
    first, *others = [[str(result.dtype) for result in side] for side in sides]
    if others and first != others[0]:
        raise ModelError(f"its branches give different types: {first} and {others[0]}")
    return [
        OperandInfo(results[0].dtype, is_data=any(result.is_data for result in results))
        for results in zip(*sides, strict=True)
    ]


def fit_one_subgraph(sides: Sequence[Block], types: Sequence[DType]) -> bool:
    """Whether each side is at most one `Call`, and the results are numbers."""
    has_one_call = [len(side.parts) <= 1 and all(isinstance(p, Call) for p in side.parts) for side in sides]
    return all(has_one_call) and all(dtype.kind in "biuf" for dtype in types)


def tracing_rule(op: Operation, sides: Sequence[Block], subgraphs: Mapping[int, Trace]) -> ImportRule:
    """The rule that traces the side that is taken, for sides that `fit_one_subgraph`."""
    calls = [[part for part in side.parts if isinstance(part, Call)] for side in sides]

    def build(op: Operation, condition: Node, *captured: Node) -> list[Node]:
        taken, values = int(not is_true(condition)), dict(zip(op.inputs[1:], captured, strict=True))
        if error := sides[taken].error:
            raise ModelError(error)
        for call in calls[taken]:
            results = subgraphs[call.subgraph]([values[name] for name in call.inputs])
            values.update(zip(call.outputs, results, strict=True))
        return [values[name] for name in sides[taken].results]

    by_value = {op.inputs[0], *[name for side in calls for call in side for name in call.by_value]}
    return ImportRule(build, needs_value=[i for i, name in enumerate(op.inputs) if name in by_value])
