"""If, Loop and Scan. The tensors of their graphs join the model's own, under names that no other has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from lanewise.errors import ModelError
from lanewise.graph.limits import require_within
from lanewise.graph.node import made_from
from lanewise.importers.onnx import scans
from lanewise.importers.onnx.messages import messages
from lanewise.importers.onnx.subgraphs import own_names, rename
from lanewise.importers.parts import branches
from lanewise.importers.parts.loops import looping
from lanewise.importers.rules.operation import Body, Operation

CONTROL_FLOW = ("If", "Loop", "Scan")


@dataclass
class ControlFlow:
    main: messages.GraphProto
    read: Callable[[messages.GraphProto], Sequence[Operation]]
    alike: dict[str, str]  # is given, for each value that an If or a Loop hands on, another of the same type
    _nodes: int = 0

    @cached_property
    def _taken(self) -> set[str]:
        return own_names(self.main)

    def operations(self, graph: messages.GraphProto) -> list[Operation]:
        self._nodes += len(graph.node)
        require_within("nodes", self._nodes, "the model has {} nodes")
        found: list[Operation] = []
        for op in self.read(graph):
            if op.kind == "Scan":
                with made_from(op.label):
                    found += scans.as_loop(op, self._body(op, "body"), self._unused)
            elif op.kind in CONTROL_FLOW:
                with made_from(op.label):
                    found.append(self._if(op) if op.kind == "If" else self._loop(op))
            else:
                found.append(op)
        return found

    def _if(self, op: Operation) -> Operation:
        first, second = self._body(op, "then_branch"), self._body(op, "else_branch")
        if first.inputs or second.inputs:
            raise ModelError("its branches must have no inputs")
        self.alike.update(zip(op.outputs, first.outputs, strict=False))
        return branches.branching(op, first, second)

    def _loop(self, op: Operation) -> Operation:
        body = self._body(op, "body")
        if len(op.inputs) > len(body.inputs):
            raise ModelError(f"has {len(op.inputs)} inputs, but its body takes {len(body.inputs)}")
        for names in (body.inputs[2:], op.outputs):
            self.alike.update(zip(names, op.inputs[2:], strict=False))
        return looping(op, body)

    def _body(self, op: Operation, name: str) -> Body:
        attribute = op.attributes.get(name)
        if not isinstance(attribute, messages.AttributeProto) or not attribute.HasField("g"):
            raise ModelError(f"attribute {name!r} is not a graph")
        graph = attribute.g
        rename(graph, {old: self._unused(old) for old in sorted(own_names(graph))})
        inputs, outputs = [tuple([value.name for value in values]) for values in (graph.input, graph.output)]
        shapes = {
            value.name: tuple([max(axis.dim_value, 0) for axis in value.type.tensor_type.shape.dim])
            for value in (*graph.input, *graph.output)
        }
        return Body(self.operations(graph), inputs, outputs, shapes)

    def _unused(self, name: str) -> str:
        while name in self._taken:
            name = f"{name} ({len(self._taken)})"
        self._taken.add(name)
        return name
