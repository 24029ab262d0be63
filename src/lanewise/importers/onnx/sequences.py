"""Sequences of tensors, as Python lists while tracing. They never exist in a call.

before:  s = SplitToSequence(x, sizes);  t = SequenceInsert(s, y);  z = SequenceAt(t, i)
after:   z = SequenceAt(x, sizes, y, i), which knows the steps that make its sequence

The steps stay, for any other reader, and are dropped later if there is none.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, count, zip_longest

from lanewise.errors import ModelError
from lanewise.graph.limits import require_within
from lanewise.graph.node import Node, constant, made_from
from lanewise.graph.operators.movement import Slice
from lanewise.importers.compositions import shaping
from lanewise.importers.dtypes import INT64, NATIVE
from lanewise.importers.parts.branches import branching
from lanewise.importers.parts.loops import looping
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules, always, type_of
from lanewise.shapes.sizes import ceil_div

RULES = Rules()
Items = list[Callable[[], Node]]  # a piece is cut only if it is read

# A reader has tensors at the even positions among its inputs, and sizes and positions at the odd ones.
_EVEN, _ODD = range(0, sys.maxsize, 2), range(1, sys.maxsize, 2)
_KNOWN_INPUT = {"SplitToSequence": 1, "SequenceInsert": 2, "SequenceErase": 1, "SequenceAt": 1}
_STARTS = {"SequenceEmpty", "SequenceConstruct", "SplitToSequence"}


def checked_position(found: Sequence[int], length: int, last: int) -> int:
    if len(found) != 1 or not -length <= found[0] <= last:
        raise ModelError(f"there is no position {list(found)} in a sequence of {length}")
    return int(found[0] + length if found[0] < 0 else found[0])


def _position(given: Node, length: int, last: int) -> int:
    return checked_position(shaping.integers(given), length, last)


def _item(x: Node) -> Callable[[], Node]:
    return lambda: x


def _split(op: Operation, x: Node, sizes: Node | None = None) -> Items:
    axis = shaping.axis_of(op.integer("axis", 0), x.rank)
    extent, counts = x.shape[axis], list(shaping.integers(sizes) if sizes else (1,))
    if sizes is None or not sizes.rank:
        if (each := counts[0]) <= 0:
            raise ModelError(f"cannot split into pieces of {each}")
        require_within("nodes", ceil_div(extent, each), "a sequence has {} tensors")
        counts = [each] * (extent // each) + ([extent % each] if extent % each else [])
    if sum(counts) != extent or min(counts, default=0) < 0:
        raise ModelError(f"cannot split axis {axis} of shape {x.shape} into {tuple(counts)}")

    def piece(start: int, length: int) -> Node:
        kept = Slice(axis, start, length)(x)
        return kept if sizes or op.integer("keepdims", 1) else shaping.squeeze(kept, [axis])

    return [partial(piece, *span) for span in zip(accumulate(counts, initial=0), counts, strict=False)]


def _insert(op: Operation, items: Items, x: Node, position: Node | None = None) -> Items:
    items.insert(_position(position, len(items), len(items)) if position else len(items), _item(x))
    return items


def _erase(op: Operation, items: Items, position: Node | None = None) -> Items:
    del items[_position(position or constant(-1), len(items), len(items) - 1)]
    return items


STEPS: dict[str, Callable[..., Items]] = {
    "SequenceEmpty": lambda op: [],
    "SequenceConstruct": lambda op, *tensors: list(map(_item, tensors)),
    "SplitToSequence": _split,
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "Identity": lambda op, items: items,
}


def _arguments(reader: Operation, nodes: Sequence[Node | None]) -> tuple[Items, list[Node | None]]:
    """The sequence, and the reader's other inputs in the file."""
    *steps, last = reader.attributes["steps"]
    values, items = dict(zip(reader.inputs, nodes, strict=True)), Items()
    for step in steps:
        with made_from(step.label):
            given = [values.get(name) for name in step.inputs]
            items = STEPS[step.kind](step, *(given if step.kind in _STARTS else [items, *given[1:]]))
    return items, [values.get(name) for name in last.inputs[1:]]


_reads = partial(
    RULES.add,
    needs_value=_ODD,
    types=NATIVE,
    exact_types=True,
    results=lambda op, operands: [type_of(operands, 0)],
)


@_reads("SequenceAt")
def item_at(op: Operation, *nodes: Node | None) -> Node:
    items, others = _arguments(op, nodes)
    if len(others) != 1 or others[0] is None:
        raise ModelError("needs a sequence and a position")
    return items[_position(others[0], len(items), len(items) - 1)]()


@_reads("SequenceLength", needs_shape=_EVEN, results=always(INT64))
def length(op: Operation, *nodes: Node | None) -> Node:
    return constant(len(_arguments(op, nodes)[0]), INT64)


@_reads("ConcatFromSequence")
def joined(op: Operation, *nodes: Node | None) -> Node:
    tensors, axis = [item() for item in _arguments(op, nodes)[0]], op.integer("axis")
    if not tensors:
        raise ModelError("the sequence is empty")
    if op.integer("new_axis", 0):
        tensors = [shaping.unsqueeze(x, [axis]) for x in tensors]
    return shaping.concat(tensors, axis)


def fold_sequences(operations: Sequence[Operation]) -> list[Operation]:
    return list(_folded(operations, {}, count(1)))


def _folded(
    operations: Sequence[Operation], outer: Mapping[str, Operation], counter: Iterator[int]
) -> Iterator[Operation]:
    producers = {**outer, **{op.outputs[0]: op for op in operations if op.kind in STEPS and op.outputs}}
    for op in operations:
        if op.body:
            inner = list(_folded(op.body.operations, producers, counter))
            yield looping(op, replace(op.body, operations=inner))
        elif op.sides:
            sides = [replace(x, operations=list(_folded(x.operations, producers, counter))) for x in op.sides]
            yield branching(op, *sides)
        elif op.kind in RULES and (steps := _steps(op, producers, counter)):
            yield _with_steps(op, steps)
        else:
            yield op


def _steps(reader: Operation, producers: Mapping[str, Operation], counter: Iterator[int]) -> list[Operation]:
    """From the start of the sequence to its reader. There are none if some other operator takes part."""
    steps = [reader]
    while steps[-1].kind not in _STARTS:
        if not steps[-1].inputs or steps[-1].inputs[0] not in producers:
            return []
        require_within("nodes", next(counter), "the sequences take as much work to follow as {} nodes")
        steps.append(producers[steps[-1].inputs[0]])
    return steps[::-1]


def _with_steps(reader: Operation, steps: Sequence[Operation]) -> Operation:
    tensors, known = list[str](), list[str]()
    for step in steps:
        for position, name in enumerate(step.inputs):
            if position or step.kind in _STARTS:
                (known if position == _KNOWN_INPUT.get(step.kind) else tensors).append(name)
    inputs = [name for pair in zip_longest(tensors, known, fillvalue="") for name in pair]
    return replace(reader, inputs=tuple(inputs), attributes={**reader.attributes, "steps": steps})
