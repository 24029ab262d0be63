"""For whatever looks into a call, such as the profiler. The driver then stops before each plan."""

import ctypes
from collections.abc import Sequence
from functools import cached_property

from lanewise.executable.table import StepInfo
from lanewise.executable.template import PlanHead, TemplateHead
from lanewise.graph.node import Array
from lanewise.program.parts import Fallback
from lanewise.program.source import FallbackFunction
from lanewise.runtime.frames import Site, words_at
from lanewise.runtime.memory import address_of, as_argument
from lanewise.runtime.pool import process_pool
from lanewise.shapes.tape import Slot, substituted

_WalkFunction = ctypes.CFUNCTYPE(None)


class ReadyPlan:
    """A plan that the driver is about to walk."""

    def __init__(self, site: Site, walk: int, output_shapes: Sequence[tuple[int, ...]]) -> None:
        self._loaded, self._walk, self.output_shapes = site.by_last_use[0], _WalkFunction(walk), output_shapes
        self.template = template = self._loaded.template
        head = PlanHead(*words_at(site.plan_address, len(PlanHead._fields)))
        self.subgraph, self.threads, self.images = template.subgraph, template.threads, head.images
        self.step_count = head.steps
        bases = TemplateHead(*template.words[: len(TemplateHead._fields)].tolist()).bases_in_room
        self._values = site.room[:bases].copy()
        table = site.plan_address + head.table * template.words.itemsize
        addresses = table, address_of(self._loaded.kernels), address_of(site.room[bases:]), head.scratch_bytes
        self._arguments = tuple(map(as_argument, addresses))

    @cached_property
    def steps(self) -> tuple[StepInfo, ...]:
        return substituted(self.template.steps, Slot, lambda slot: int(self._values[slot.index]))

    def walk(self, steps: range) -> None:
        """For the first image, and only while the driver waits. It then walks the whole plan again."""
        arguments = *self._arguments, as_argument(steps.start), as_argument(steps.stop)
        process_pool().run(self._walk, arguments, self._loaded.serve, self.threads)


class Watcher:
    def plan(self, plan: ReadyPlan) -> None:
        pass

    def fallback(
        self, part: Fallback, function: FallbackFunction, arrays: Sequence[Array]
    ) -> Sequence[Array]:
        return function(arrays)
