"""Writes a plan as the words of a template, which executable/template.py describes."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lanewise.executable.frame import TensorField, fixed_bits
from lanewise.executable.table import FIRST_INPUT
from lanewise.executable.template import PlanHead, Probe, ProbeKind, TemplateHead
from lanewise.graph.node import Array
from lanewise.program.known import KnownTensor
from lanewise.scheduling.plan import Plan
from lanewise.shapes.sizes import Dim, Size
from lanewise.shapes.tape import Tape

_FIXED = -1  # in place of a probe's dimension


@dataclass
class Probes:
    """What a call's inputs must be like for a template to take them.

    The dimensions must be numbered in the order in which `tracing.traced` makes them.
    """

    probes: list[Probe[int]] = field(default_factory=list)
    contents: list[bytes] = field(default_factory=list)  # the bytes that each CONTENTS probe expects

    @classmethod
    def of(cls, inputs: Sequence[KnownTensor], by_value: Collection[int]) -> "Probes":
        found, dimensions = cls(), itertools.count()
        for position, known in enumerate(inputs):

            def add(
                kind: ProbeKind, place: int, expected: int, is_open: bool = False, at: int = position
            ) -> None:
                found.probes.append(Probe(at, kind, place, expected, next(dimensions) if is_open else _FIXED))

            add(ProbeKind.HEADER, TensorField.FIXED, fixed_bits(known))
            add(ProbeKind.HEADER, TensorField.RANK, len(known.shape))
            for axis, extent in enumerate(known.shape):
                is_open = not known.fixed[axis] and position not in by_value
                add(ProbeKind.HEADER, TensorField.EXTENTS + axis, extent, is_open)
            if position in by_value:
                assert known.value is not None
                if known.holds_dimensions and not known.is_constant:
                    kind = ProbeKind.INT32 if known.dtype.itemsize == 4 else ProbeKind.INT64
                    for place in range(known.value.size):
                        add(kind, place, 0, is_open=True)
                else:
                    add(ProbeKind.CONTENTS, 0, 0)
                    found.contents.append(known.value.tobytes())
        return found


def plan_words(plan: Plan, outputs: Sequence[KnownTensor]) -> list[Dim]:
    """The template's last section. Its numbers are Sizes where they depend on the dimensions."""
    is_whole = not isinstance(plan.images, Size) and plan.images == 1
    strides = [
        0 if is_whole else math.prod(x[1:]) * dtype.itemsize for x, dtype in plan.inputs + plan.outputs
    ]
    headers = [
        word
        for (shape, dtype), known in zip(plan.outputs, outputs, strict=True)
        for word in (fixed_bits(known), math.prod(shape) * dtype.itemsize, len(shape), *shape)
    ]
    head = PlanHead(
        arena_bytes=plan.arena_bytes,
        scratch_bytes=plan.scratch_bytes,
        workspace_bytes=plan.workspace_bytes,
        steps=len(plan.steps),
        checks=len(plan.checks),
        images=plan.images,
        table=len(PlanHead._fields) + len(strides) + len(headers),
    )
    return [*head, *strides, *headers, *plan.words]


def template_words(
    probes: Probes, tape: Tape, gaps: Sequence[tuple[int, int]], words: Sequence[int], plan: Plan
) -> tuple[Array, int]:
    """The template, and the words of room that it needs at its call site.

    `gaps` pairs positions in `words` with the tape's values.
    """
    operations, pairs = tape.words, list(itertools.chain(*gaps))
    first = len(TemplateHead._fields) + len(probes.probes) * len(Probe._fields)
    starts = list(itertools.accumulate(map(len, (operations, pairs, words)), initial=first))
    word_bytes = plan.target.architecture.word_bits // 8
    values = (tape.dimensions + len(tape.entries)) * 8 // word_bytes
    bases = FIRST_INPUT + len(plan.inputs) + len(plan.outputs) + len(plan.constants)
    head = TemplateHead(*[*starts, values, values + bases, len(plan.constants)])
    contents = [np.frombuffer(data + bytes(-len(data) % 8), f"<i{word_bytes}") for data in probes.contents]
    places: Iterator[int] = itertools.accumulate(map(len, contents), initial=head.end)
    placed = [x._replace(expected=next(places)) if x.kind == ProbeKind.CONTENTS else x for x in probes.probes]
    numbers = np.fromiter(itertools.chain(head, *placed, operations, pairs, words), np.int64, head.end)
    return np.concatenate([numbers, *contents]), head.plan_in_room + (len(words) if gaps else 0)
