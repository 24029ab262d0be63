"""Most calls are like the one before. For a tiny model, checking and planning anew outlasts the work."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.graph.node import Array
from lanewise.runtime.program import Program, is_laid_out_as


class CheckedCall:
    """Inputs that have passed every check, and the one program that takes them to the model's outputs."""

    def __init__(self, inputs: Mapping[str, Array], program: Program, outputs: tuple[str, ...]) -> None:
        self._inputs = [(name, array.shape, array.dtype) for name, array in inputs.items()]
        self._program, self._outputs = program, outputs

    def repeat(self, feeds: Any) -> dict[str, Array] | None:
        """The outputs, or None unless the feeds differ from the checked ones only in their values."""
        if type(feeds) is not dict or len(feeds) != len(self._inputs):
            return None
        arrays = []
        for name, shape, dtype in self._inputs:
            array = feeds.get(name)
            if type(array) is not np.ndarray or not is_laid_out_as(array, shape, dtype):
                return None
            arrays.append(array)
        results = self._program.new_outputs()
        self._program.run_checked(arrays + results)
        outputs: dict[str, Array] = {}
        for name in self._outputs:  # twice as quick as dict(zip(...))
            outputs[name] = results[len(outputs)]
        return outputs
