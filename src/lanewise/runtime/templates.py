"""From a template and the dimensions of a call to its plan, by arithmetic alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.executable.model import CompiledPlan, Template
from lanewise.executable.table import StepInfo
from lanewise.shapes.tape import filled_in


class _FilledSteps(Sequence[StepInfo]):
    """Only a profile reads them, so each is filled in when it is asked for."""

    def __init__(self, steps: Sequence[StepInfo], numbers: Sequence[Any]) -> None:
        self._steps, self._numbers = steps, numbers

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: Any) -> Any:
        return filled_in(self._steps[index], self._numbers)


def plan_from(template: Template, dimensions: Sequence[int]) -> CompiledPlan | None:
    """None if the template is not for these dimensions."""
    numbers, blank = template.tape.run(dimensions), template.blank
    if numbers is None:
        return None
    table = blank.table.copy()
    places, slots = template.gaps
    table[places] = np.array(numbers[: slots.max(initial=-1) + 1], np.int64)[slots]
    return replace(
        blank,
        table=table,
        inputs=filled_in(blank.inputs, numbers),
        outputs=filled_in(blank.outputs, numbers),
        arena_bytes=filled_in(blank.arena_bytes, numbers),
        scratch_bytes=filled_in(blank.scratch_bytes, numbers),
        passes=filled_in(blank.passes, numbers),
        steps=_FilledSteps(blank.steps, numbers),
    )
