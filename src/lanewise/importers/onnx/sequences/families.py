"""Which sequences a Loop or an If can hand on natively, and in which columns.

A family is all the sequences that are made from one another. All are native, or all fall back.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from lanewise.graph.node import made_from
from lanewise.importers.onnx.sequences.columns import Directory, Elements, ItemColumn, Joined, Tally
from lanewise.importers.onnx.sequences.history import EDITS, READERS, STARTS, Edit
from lanewise.importers.rules.operation import Body, Operation


def columns_read(reader: Operation) -> list[ItemColumn]:
    if reader.kind == "ConcatFromSequence":
        with made_from(reader.label):
            return [Joined(reader.integer("axis"), bool(reader.integer("new_axis", 0)))]
    return [Tally()] if reader.kind == "SequenceLength" else [Elements(), Directory()]


@dataclass
class _Family:
    members: list[str]
    columns: dict[ItemColumn, None] = field(default_factory=dict)  # a set, in a repeatable order
    is_native: bool = True


@dataclass(frozen=True)
class _Descent:
    # The inputs of loop bodies from which a sequence may come, and "" if it may start in some other place.
    roots: frozenset[str] = frozenset([""])
    is_handed_on: bool = False  # whether it or an ancestor passes through a Loop or an If


class Families:
    def __init__(self, model: Body) -> None:
        self._families: dict[str, _Family] = {}
        self._descents: dict[str, _Descent] = {}
        self.growing: set[str] = set()  # inputs of loop bodies to which each trip only appends
        self._follow(model.operations)
        self._give_up(model.outputs)

    def is_native(self, name: str) -> bool:
        return name in self._families and self._families[name].is_native

    def columns(self, name: str) -> list[ItemColumn]:
        return list(self._families[name].columns)

    def _follow(self, operations: Sequence[Operation]) -> None:
        for op in operations:
            source, result = (*op.inputs, "")[0], (*op.outputs, "")[0]
            if op.body:
                self._loop(op, op.body)
            elif op.sides:
                self._branch(op)
            elif op.kind in STARTS:
                self._give_up(op.inputs)
                self._add(result, _Descent())
            elif source in self._families and op.kind in READERS:
                self._give_up(op.inputs[1:])
                self._families[source].columns |= dict.fromkeys(columns_read(op))
            elif source in self._families and op.kind in (*EDITS, "Identity"):
                moves_items = op.kind in EDITS and not Edit.of(op).appends
                is_stored = self._descents[source].is_handed_on
                self._give_up(op.inputs if moves_items and is_stored else op.inputs[1:])
                self._add(result, self._descents[source], source)
            else:
                self._give_up(op.inputs)

    def _branch(self, op: Operation) -> None:
        self._give_up(op.inputs[:1])
        for side in op.sides:
            self._follow(side.operations)
        for output, *results in zip(op.outputs, *[side.outputs for side in op.sides], strict=True):
            if all(name in self._families for name in results):
                self._add(output, self._either(*results), *results)
            else:
                self._give_up(results)

    def _loop(self, op: Operation, body: Body) -> None:
        outputs = op.outputs + ("",) * len(body.inputs)
        carried = list(zip(op.inputs[2:], body.inputs[2:], body.outputs[1:], outputs, strict=False))
        for initial, name, _, _ in carried:
            if initial in self._families:
                self._add(name, _Descent(frozenset([name]), is_handed_on=True), initial)
        self._follow(body.operations)
        self._give_up([*op.inputs[:2], body.outputs[0], *body.outputs[1 + len(carried) :]])
        for initial, name, result, output in carried:
            if name not in self._families or result not in self._families:
                self._give_up([name, result])
                continue
            self._unite(name, result)
            if self._descents[result].roots == {name}:
                self.growing.add(name)
                self._add(output, self._either(initial), name)
            else:
                self._add(output, self._either(initial, result), name)
                if self._descents[result].roots != {""}:  # each trip would copy all the items so far
                    self._give_up([name])

    def _either(self, *names: str) -> _Descent:
        roots = [root for name in names for root in self._descents[name].roots]
        return _Descent(frozenset(roots), is_handed_on=True)

    def _add(self, name: str, descent: _Descent, *relatives: str) -> None:
        if name:
            self._families[name], self._descents[name] = _Family([name]), descent
        for relative in relatives:
            self._unite(name or relatives[0], relative)

    def _unite(self, *names: str) -> None:
        small, large = sorted([self._families[name] for name in names], key=lambda x: len(x.members))
        if small is not large:
            large.members += small.members
            large.columns |= small.columns
            large.is_native &= small.is_native
            self._families |= dict.fromkeys(small.members, large)

    def _give_up(self, names: Iterable[str]) -> None:
        """On the families of those that are sequences."""
        for name in names:
            if name in self._families:
                self._families[name].is_native = False
