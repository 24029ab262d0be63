"""`IOBinding`. Bound inputs are read where they lie, and results are copied to bound outputs."""

import copy
import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.errors import LanewiseError
from lanewise.graph.node import Array
from lanewise.onnxruntime import errors
from lanewise.onnxruntime.options import RunOptions
from lanewise.onnxruntime.values import OrtValue, element_dtype, require_cpu

if TYPE_CHECKING:
    from lanewise.onnxruntime.session import InferenceSession


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._names = [given.name for given in session.get_inputs() + session.get_overridable_initializers()]
        self._inputs: dict[str, Array] = {}
        self._places: dict[str, Array | None] = {}  # None for an output that each call allocates
        self._results: list[Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        if name not in self._names:
            raise errors.BadCall(f"the model has no input {name!r}; it takes {self._names}")
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.content)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._places[name] = None
        elif element_type is None or shape is None:
            raise errors.InvalidArgument("an output that has a buffer_ptr needs an element_type and a shape")
        else:
            self._places[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._places[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        """Of the last call, in the order in which they were bound."""
        return [OrtValue(array) for array in self._results]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [copy.deepcopy(result) for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._places, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """Does nothing: no copy is ever under way."""

    synchronize_outputs = synchronize_inputs

    def _run(self, session: "InferenceSession", options: RunOptions | None) -> None:
        if not self._places:
            raise errors.BadCall("no output is bound")
        try:
            results = session.run(list(self._places), self._inputs, options)
        except LanewiseError as error:
            raise errors.BadCall(*error.args) from error
        self._results = list(map(_delivered, self._places, results, self._places.values()))


def _delivered(name: str, result: Array, place: Array | None) -> Array:
    if place is None:
        return result
    if (place.dtype, place.shape) != (result.dtype, result.shape):
        raise errors.BadCall(
            f"output {name!r} is {result.dtype} {result.shape}, but is bound to {place.dtype} {place.shape}"
        )
    place[...] = result
    return place


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """As with ONNX Runtime, the caller must keep that memory alive while it is bound."""
    dtype, extents = element_dtype(element_type), tuple(map(int, shape))
    size = math.prod(extents) * dtype.itemsize
    if dtype.hasobject or min(extents, default=0) < 0 or (size and address <= 0):
        raise errors.BadCall(f"cannot bind {dtype} {extents} at address {address}")
    memory = (ctypes.c_byte * size).from_address(address) if size else bytearray()
    return np.frombuffer(memoryview(memory), dtype).reshape(extents)
