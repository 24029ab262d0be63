"""Strings, sequences and optionals, which only fallbacks read. The driver sees int64 handles."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.graph.node import Array

_FEW = 16  # objects, which are not worth collecting


@dataclass(frozen=True)
class _Whole:
    """A value that is not an array. Any other handle stands for one element."""

    value: Any


class ObjectHandles:
    """The objects of one call, by handle."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._numbers, self._kept = itertools.count(), 0

    def of(self, value: Any) -> Array:
        is_array = isinstance(value, np.ndarray)
        elements = value.astype(object).ravel().tolist() if is_array else [_Whole(value)]
        numbered = {next(self._numbers): element for element in elements}
        self._objects |= numbered
        return np.array(list(numbered), np.int64).reshape(value.shape if is_array else ())

    def value(self, handles: Array) -> Any:
        elements = [self._objects[number] for number in handles.ravel().tolist()]
        if not handles.shape and isinstance(elements[0], _Whole):
            return elements[0].value
        return np.fromiter(elements, object, len(elements)).reshape(handles.shape)

    def collect(self, alive: Callable[[], set[int]]) -> None:
        """Drops dead objects whenever the total has doubled, so that a long loop does not keep them all."""
        if len(self._objects) > 2 * self._kept + _FEW:
            self._objects = {number: self._objects[number] for number in alive() & self._objects.keys()}
            self._kept = len(self._objects)
