"""Operators that call other subgraphs of the file: composites, IF and WHILE.

A composite gives way to its decomposition at once. The other two hold their subgraphs as the attribute
"graphs" while the importer's rewrites run, and then become branches and loops.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import tflite

from lanewise.errors import ModelError
from lanewise.graph.node import made_from
from lanewise.importers.parts import branches
from lanewise.importers.parts.loops import looping
from lanewise.importers.rules.operation import Body, Operation

CALLS = ("STABLEHLO_COMPOSITE", "IF", "WHILE")


class Subgraphs(Protocol):
    def called(self, index: int, given: Sequence[str | None]) -> Body:
        """A copy with tensors of its own. An input is the tensor that is given for it, if one is."""

    def unchanged(self, index: int) -> set[int]:
        """The positions at which a subgraph's output is its input."""


def inlined(op: Operation, operator: tflite.Operator, file: Subgraphs) -> Iterator[Operation]:
    if not all(op.inputs + op.outputs):
        raise ModelError("an input or output is missing")
    if op.kind == "IF":
        indices = op.integer("ThenSubgraphIndex"), op.integer("ElseSubgraphIndex")
        graphs = [file.called(index, op.inputs[1:]) for index in indices]
        yield replace(op, inputs=op.inputs[:1], attributes={"graphs": graphs})
    elif op.kind == "WHILE":
        yield from _while(op, file)
    else:
        body = file.called(_decomposition(operator), op.inputs)
        yield from body.operations
        yield from _copies(op.label, body.outputs, op.outputs)


def _decomposition(operator: tflite.Operator) -> int:
    stored, options = operator.BuiltinOptions2(), tflite.StableHLOCompositeOptions()
    if stored is None or operator.BuiltinOptions2Type() != tflite.BuiltinOptions2.StableHLOCompositeOptions:
        raise ModelError("does not name its decomposition")
    options.Init(stored.Bytes, stored.Pos)
    return int(options.DecompositionSubgraphIndex())


def _copies(label: str, sources: Sequence[str], targets: Sequence[str]) -> list[Operation]:
    if len(sources) != len(targets):
        raise ModelError(f"has {len(targets)} outputs, but its subgraph gives {len(sources)}")
    return [Operation("(copy)", label, (a,), (b,)) for a, b in zip(sources, targets, strict=True)]


def _while(op: Operation, file: Subgraphs) -> Iterator[Operation]:
    """The condition is tested before the loop, and at the end of its body.

    Converters pass weights through a loop. They are read from outside instead, and so stay constants.
    """
    test_index, body_index = op.integer("CondSubgraphIndex"), op.integer("BodySubgraphIndex")
    same = file.unchanged(body_index)
    body = file.called(body_index, [name if i in same else None for i, name in enumerate(op.inputs)])
    first, again = file.called(test_index, op.inputs), file.called(test_index, body.outputs)
    if len(first.outputs) != 1 or not len(op.inputs) == len(op.outputs) == len(body.outputs):
        raise ModelError("its subgraphs do not give a condition and a value for each input")

    def carried(names: Sequence[str]) -> tuple[str, ...]:
        return tuple([name for i, name in enumerate(names) if i not in same])

    trip = Body(
        [*body.operations, *again.operations],
        (f"{op.outputs[0]} (trip)", f"{op.outputs[0]} (true)", *carried(body.inputs)),
        (*again.outputs, *carried(body.outputs)),
    )
    yield from first.operations
    inputs = ("", *first.outputs, *carried(op.inputs))
    if results := carried(op.outputs):
        yield replace(op, inputs=inputs, outputs=results, attributes={"graphs": [trip]})
    yield from _copies(op.label, [op.inputs[i] for i in sorted(same)], [op.outputs[i] for i in sorted(same)])


def everywhere(operations: Iterable[Operation]) -> Iterator[Operation]:
    for op in operations:
        yield op
        for graph in op.attributes.get("graphs", ()):
            yield from everywhere(graph.operations)


def expanded(
    operations: Iterable[Operation], rewritten: Callable[[Sequence[Operation]], Iterable[Operation]]
) -> Iterator[Operation]:
    """`rewritten` is applied to the operations of each subgraph first."""
    for op in operations:
        graphs = [
            replace(graph, operations=list(expanded(rewritten(graph.operations), rewritten)))
            for graph in op.attributes.get("graphs", ())
        ]
        if not graphs:
            yield op
            continue
        with made_from(op.label):
            found = branches.branching(op, *graphs) if op.kind == "IF" else looping(op, graphs[0])
        yield found
