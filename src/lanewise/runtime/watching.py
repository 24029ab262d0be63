"""For whatever looks into a call, such as the profiler. The driver then stops before each plan."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from lanewise.executable.frame import FrameField, Stop
from lanewise.executable.steps import StepInfo
from lanewise.graph.node import Array
from lanewise.runtime.frames import CallFrame
from lanewise.shapes.tape import TapeValue

if TYPE_CHECKING:
    from lanewise.program.parts import Fallback
    from lanewise.program.source import FallbackFunction


class TemplateInfo(Protocol):
    """What Python needs to know of a `Template` that the driver already has."""

    @property
    def threads(self) -> int: ...

    @property
    def checks(self) -> Sequence[tuple[str, str]]: ...

    @property
    def steps(self) -> Sequence[StepInfo[int | TapeValue]]: ...

    @property
    def value_count(self) -> int: ...


class ReadyPlan:
    """A plan that the driver is about to walk. Its frame and `walk` serve only while the driver waits."""

    def __init__(
        self, frame: CallFrame, stop: Stop, template: TemplateInfo, resume: Callable[[int], int]
    ) -> None:
        self.frame, self.stop, self.template, self._resume = frame, stop, template, resume
        self.subgraph, self.output_shapes = stop.subgraph, list(map(frame.shape, stop.outputs))
        self.threads, self.images = template.threads, frame.words[FrameField.IMAGES]
        values = ctypes.string_at(frame.words[FrameField.VALUES], 8 * template.value_count)
        self._values = np.frombuffer(values, np.int64)

    @cached_property
    def steps(self) -> tuple[StepInfo[int], ...]:
        def value(amount: int | TapeValue) -> int:
            return int(self._values[amount.index]) if isinstance(amount, TapeValue) else amount

        return tuple([step.converted(value) for step in self.template.steps])

    def walk(self, steps: range) -> None:
        """Runs these steps for the first image. The driver then walks the whole plan again."""
        self.frame.watch(1, steps)
        self._resume(self.threads)


class Watcher:
    def plan(self, plan: ReadyPlan) -> None:
        pass

    def fallback(
        self, part: "Fallback", function: "FallbackFunction", arrays: Sequence[Array]
    ) -> Sequence[Array]:
        return function(arrays)
