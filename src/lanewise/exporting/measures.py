"""How much memory a run takes for given shapes, as a tape that the object evaluates before each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from lanewise.covering.bounds import Bounds
from lanewise.covering.calls import Need
from lanewise.covering.space import Space
from lanewise.executable.table import ALIGNMENT
from lanewise.exporting.linked import Linked
from lanewise.graph.limits import Limits
from lanewise.program.interface import Ranges
from lanewise.shapes.recorder import Recorder
from lanewise.shapes.sizes import Dim, Shape, Size, dimension, larger, round_up, tape_of

_MOST_VALUES = 4096  # of the tape, which lie on the caller's stack


@dataclass(frozen=True)
class Memory:
    """In bytes. The workspace is a whole number of alignments, as `aligned_alloc` wants."""

    outputs: Sequence[Dim]  # and the next state
    registers: Sequence[dict[int, Dim]]  # for each program
    workspace: Dim

    @classmethod
    def of(
        cls, programs: Sequence[Linked], state_bytes: int, bounds: Bounds, space: Space, limits: Limits
    ) -> "Memory":
        most, results = limits.memory_bytes, [ending for x in programs for ending in x.cover.results]
        outputs = [
            bounds.most(
                [Need(space.bytes_of(tensors[position]), domain) for tensors, domain in results], most
            )
            for position in range(len(results[0].tensors))
        ]
        registers, totals = [], []
        for linked in programs:
            needs = linked.cover.tensors
            own = {
                register: _aligned(
                    bounds.most([x for name in sorted(names) for x in needs.get(name, ())], most)
                )
                for register, names in linked.assembly.tenants.items()
            }
            # An empty output takes an alignment of the workspace too.
            rest = _aligned(bounds.most(linked.arena_needs, most)) + len(outputs) * ALIGNMENT
            registers.append(own)
            totals.append(sum(own.values(), linked.memory_start + round_up(state_bytes, ALIGNMENT) + rest))
        return cls(outputs, registers, reduce(larger, totals))


def _aligned(size: Dim) -> Dim:
    return round_up(larger(size, 1), ALIGNMENT)


class Measures:
    """The tape's dimensions are the open extents, in order. It turns away a shape outside its range."""

    def __init__(
        self,
        ranges: Sequence[Ranges],
        programs: Sequence[Linked],
        state_bytes: int,
        space: Space,
        limits: Limits,
    ) -> None:
        self.most = Memory.of(programs, state_bytes, Bounds(space, None), space, limits)
        for follows_shapes in (True, False):
            recorder, steps = Recorder(), dict[int, Dim]()
            self.shapes: list[Shape] = [
                tuple([dimension(recorder, x[-1]) if len(x) > 1 else x[0] for x in extents])
                for extents in ranges
            ]
            for position, (shape, extents) in enumerate(zip(self.shapes, ranges, strict=True)):
                for axis, (size, allowed) in enumerate(zip(shape, extents, strict=True)):
                    along = _steps_along(size, allowed)
                    if steps.setdefault(space.variable((position, axis)), along) != along:  # a guard too
                        raise AssertionError("extents that are tied have one range")
            bounds = Bounds(space, steps if follows_shapes else None)
            self.memory = memory = Memory.of(programs, state_bytes, bounds, space, limits)
            types = [tensor.dtype for tensor in programs[0].cover.inputs]
            self.inputs = [
                math.prod(x, start=dtype.itemsize) for x, dtype in zip(self.shapes, types, strict=False)
            ]
            sizes = [*self.inputs, *memory.outputs, *[x for own in memory.registers for x in own.values()]]
            sizes += [memory.workspace, *[size for shape in self.shapes for size in shape]]
            self.tape, self.place_of = tape_of(recorder, [size for size in sizes if isinstance(size, Size)])
            if len(self.tape.entries) <= _MOST_VALUES and not recorder.specialising:  # as it does on overflow
                break


def _steps_along(size: Dim, extents: range) -> Dim:
    """The comparisons hold for the size that is recorded, and become the tape's guards."""
    is_within = extents[0] <= size <= extents[-1] and (size - extents[0]) % extents.step == 0
    if not is_within:
        raise AssertionError(f"{size} is not in {extents}")
    return (size - extents[0]) // extents.step
