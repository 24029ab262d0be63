"""Quantised values that never leave scratch are held as floats, if that is what their reader computes in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanewise.graph.node import FLOAT
from lanewise.lowering.calls import Stage
from lanewise.shapes.sizes import fixed


def widened(chain: Sequence[Stage]) -> list[Stage]:
    stages = list(chain)
    for position, consumer in enumerate(chain[1:], 1):
        is_quantised = chain[position - 1].kernel.epilogue.expression.quantises
        # Another size may fuse other stages, which must not need new code.
        if is_quantised and consumer.widening_cycles and None not in map(fixed, consumer.input.shape):
            stages[position - 1] = _writing_floats(stages[position - 1])
            stages[position] = _reading_floats(consumer)
    return stages


def _writing_floats(stage: Stage) -> Stage:
    kernel: Any = stage.kernel
    epilogue = replace(kernel.epilogue, output=kernel.epilogue.output._replace(dtype=FLOAT))
    return stage._replace(
        kernel=replace(kernel, epilogue=epilogue), output=stage.output._replace(dtype=FLOAT)
    )


def _reading_floats(stage: Stage) -> Stage:
    kernel: Any = stage.kernel
    return stage._replace(
        kernel=replace(kernel, input=kernel.input._replace(dtype=FLOAT)),
        input=stage.input._replace(dtype=FLOAT),
        cycles=stage.cycles - stage.widening_cycles,
    )
