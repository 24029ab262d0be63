"""Most calls are like the one before. For a tiny model, checking them anew outlasts the work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.graph.node import Array
from lanewise.runtime.executor import Executor, is_laid_out_as


class CheckedCall:
    """Inputs that have passed every check. `arrays` has those with `names`, and then the state."""

    def __init__(self, executor: Executor, names: Sequence[str], arrays: Sequence[Array]) -> None:
        self._inputs = [(name, array.shape, array.dtype) for name, array in zip(names, arrays, strict=False)]
        self._state_shapes = [array.shape for array in arrays[len(names) :]]
        self._run = executor.run_checked
        self._request = executor.request(tuple([array.shape for array in arrays]))

    def repeat(self, feeds: Any, state: list[Array]) -> list[Array] | None:
        """The results, or None unless the arrays differ from the checked ones only in their values."""
        if type(feeds) is not dict or len(feeds) != len(self._inputs):
            return None
        arrays = []
        for name, shape, dtype in self._inputs:
            array = feeds.get(name)
            if type(array) is not np.ndarray or not is_laid_out_as(array, shape, dtype):
                return None
            arrays.append(array)
        if state and [array.shape for array in state] != self._state_shapes:
            return None
        return self._run(self._request, arrays + state)
