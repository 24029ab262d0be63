"""For whatever looks into a call, such as the profiler. The driver then stops before each plan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from lanewise.executable.assembler import Stop
from lanewise.executable.frame import FrameField
from lanewise.executable.steps import StepInfo
from lanewise.executable.template import PlanHead, TemplateHead
from lanewise.graph.node import Array, DType
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Call, Fallback
from lanewise.program.source import FallbackFunction
from lanewise.runtime.frames import CallFrame, words_at
from lanewise.runtime.loader import native_function
from lanewise.runtime.memory import address_of, as_argument
from lanewise.runtime.pool import process_pool
from lanewise.shapes.tape import TapeValue


class ReadyPlan:
    """A plan that the driver is about to walk. Its methods are of use only while the driver waits."""

    def __init__(self, frame: CallFrame, call: Call, stop: Stop, types: Mapping[str, DType]) -> None:
        self.call, self._frame, self._stop, self._types = call, frame, stop, types
        self.output_shapes = list(map(frame.shape, stop.outputs))
        site = frame.sites[call.subgraph]
        self._loaded, self._walk = site.last_used, native_function(frame.words[FrameField.WALK])
        self.template = template = self._loaded.template
        head = PlanHead(*words_at(site.plan_address, len(PlanHead._fields)))
        self.threads, self.images = template.threads, head.images
        self.step_count = head.steps
        bases = TemplateHead(*template.words[: len(TemplateHead._fields)].tolist()).bases_in_room
        self._values = site.room[:bases].copy()
        table = site.plan_address + head.table * template.words.itemsize
        addresses = table, address_of(self._loaded.kernels), address_of(site.room[bases:]), head.scratch_bytes
        self._arguments = tuple(map(as_argument, addresses))

    @cached_property
    def steps(self) -> tuple[StepInfo[int], ...]:
        def value(amount: int | TapeValue) -> int:
            return int(self._values[amount.index]) if isinstance(amount, TapeValue) else amount

        return tuple([step.converted(value) for step in self.template.steps])

    def inputs(self) -> list[KnownTensor]:
        """The subgraph's inputs, with their values."""
        named = zip(self.call.inputs, self._stop.inputs, strict=True)
        return [
            replace(
                self._frame.known(register, self._types[name]),
                value=self._frame.array(register, self._types[name]),
            )
            for name, register in named
        ]

    def fill_outputs(self, arrays: Sequence[Array]) -> None:
        for name, register, array in zip(self.call.outputs, self._stop.outputs, arrays, strict=True):
            self._frame.overwrite(register, np.require(array, self._types[name], ["C", "A"]))

    def walk(self, steps: range) -> None:
        """Runs these steps for the first image. The driver then walks the whole plan again."""
        arguments = *self._arguments, as_argument(steps.start), as_argument(steps.stop)
        process_pool().run(self._walk, arguments, self._loaded.serve, self.threads)


class Watcher:
    def plan(self, plan: ReadyPlan) -> None:
        pass

    def fallback(
        self, part: Fallback, function: FallbackFunction, arrays: Sequence[Array]
    ) -> Sequence[Array]:
        return function(arrays)
