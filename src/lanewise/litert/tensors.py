"""LiteRT's cycle of resizing, allocating, filling and invoking, for one subgraph."""

import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tflite

from lanewise.api.model import Model
from lanewise.errors import LanewiseError, ignoring
from lanewise.graph.limits import check_shape
from lanewise.graph.node import Array
from lanewise.importers.tflite.signatures import Signature, unique_name
from lanewise.importers.tflite.tensors import listed
from lanewise.litert.details import DeclaredTensor
from lanewise.program.interface import DeclaredShapes, fits


@contextmanager
def raising(kind: type[Exception]) -> Iterator[None]:
    """LiteRT has only built-in errors. Ours becomes the cause of one."""
    try:
        yield
    except LanewiseError as error:
        raise kind(*error.args) from error


class _Loan:
    """The base of a view that a caller was given. It lives for as long as the view or any slice of it."""

    def __init__(self, array: Array) -> None:
        self._array, self.__array_interface__ = array, array.__array_interface__


class SubgraphTensors:
    """The arrays of a subgraph's inputs and outputs, by their indices in the file."""

    def __init__(
        self, graph: tflite.SubGraph, signature: Signature | None, load: Callable[[DeclaredShapes], Model]
    ) -> None:
        """`load` compiles the subgraph for given shapes, with the names of `signature` if there is one."""
        self.inputs = tuple(signature.inputs.values()) if signature else listed(graph.InputsAsNumpy())
        self.outputs = tuple(signature.outputs.values()) if signature else listed(graph.OutputsAsNumpy())
        self._declared = {index: DeclaredTensor.read(graph, index) for index in self.inputs + self.outputs}
        self._shapes = {index: tensor.shape for index, tensor in self._declared.items()}
        taken: set[str] = set()
        self._input_indices = (
            dict(signature.inputs)
            if signature
            else {unique_name(self._declared[index].name, taken): index for index in self.inputs}
        )
        self._load = load
        self._model: Model | None = None
        self._arrays: dict[int, Array] = {}
        self._is_allocated = False  # and false again after a resize
        self._loans: weakref.WeakSet[_Loan] = weakref.WeakSet()
        self._knows_output_shapes = True
        self._is_reset = True

    def details(self, index: int) -> dict[str, Any]:
        self._settle_output_shapes(index)
        return self._declared[index].details(self._shapes[index])

    def resize(self, index: int, shape: Sequence[int], strict: bool) -> None:
        self._require_no_loans()
        if operator.index(index) not in self.inputs:
            raise RuntimeError(f"tensor {index} is not an input; those are {list(self.inputs)}")
        shape, tensor = tuple(shape), self._declared[index]
        allowed = tensor.shape_signature or self._shapes[index]
        if strict and not fits(shape, tuple([None if extent < 0 else extent for extent in allowed])):
            raise RuntimeError(f"a strict resize can change only the sizes -1 of {allowed}, not give {shape}")
        if min(shape, default=0) < 0:
            raise RuntimeError(f"a tensor cannot have shape {shape}")
        if shape != self._shapes[index]:
            self._shapes[index], self._is_allocated = shape, False

    def allocate(self) -> None:
        self._require_no_loans()
        if self._is_allocated:
            return
        shapes = {name: self._shapes[index] for name, index in self._input_indices.items()}
        with raising(RuntimeError):
            for index in self.inputs:
                check_shape(self._shapes[index], self._declared[index].dtype.itemsize)
            model = self._model_for(shapes)
            planned = model._state().planned_shapes(shapes)
        self._model = model
        for index, info in zip(self.outputs, model.outputs, strict=True):
            self._shapes[index] = planned.get(info.name, self._shapes[index])
        self._knows_output_shapes = all(info.name in planned for info in model.outputs)
        for index, shape in self._shapes.items():
            # As in LiteRT, a tensor keeps its values while others are resized.
            if index not in self._arrays or self._arrays[index].shape != shape:
                self._arrays[index] = np.zeros(shape, self._declared[index].dtype)
        self._is_allocated = self._is_reset = True

    def array(self, index: int) -> Array:
        if operator.index(index) not in self._declared:
            raise ValueError(
                f"tensor {index} is not an input or an output, which are {list(self._declared)}. "
                "lanewise keeps no other tensors"
            )
        if not self._is_allocated:
            raise ValueError("the tensors are not allocated; call allocate_tensors() first")
        self._settle_output_shapes(index)
        return self._arrays[index]

    def lend(self, index: int) -> Array:
        loan = _Loan(self.array(index))
        self._loans.add(loan)
        return np.asarray(loan)

    def fill(self, index: int, value: Any) -> None:
        array, given = self.array(index), np.asarray(value)
        if (given.dtype.newbyteorder("="), given.shape) != (array.dtype, array.shape):
            raise ValueError(
                f"tensor {index} ({self._declared[index].name!r}) takes {array.dtype} {array.shape}, "
                f"not {given.dtype} {given.shape}"
            )
        array[...] = given

    def invoke(self) -> None:
        self._require_no_loans()
        if not self._is_reset and self._model and self._model._state().interface.state:
            raise RuntimeError(
                "LiteRT would start from the state that the last call left, but lanewise keeps none. "
                "Call reset_all_variables() between calls"
            )
        with raising(RuntimeError):
            self._run()
        self._is_reset = False

    def reset(self) -> None:
        self._is_reset = True

    def _run(self) -> None:
        arrays, model = self._arrays, self._model
        if not self._is_allocated or model is None:
            raise RuntimeError("the tensors are not allocated; call allocate_tensors() first")
        results = model.run({name: arrays[index] for name, index in self._input_indices.items()})
        for index, info in zip(self.outputs, model.outputs, strict=True):
            if index not in self.inputs:
                arrays[index], self._shapes[index] = results[info.name], results[info.name].shape
        self._knows_output_shapes = True

    def _settle_output_shapes(self, index: int) -> None:
        """Planning does not see past a fallback, so the shapes after one take a run to find."""
        if self._is_allocated and not self._knows_output_shapes and index not in self.inputs:
            self._knows_output_shapes = True
            with ignoring(LanewiseError):  # the inputs may not be filled yet
                self._run()

    def _model_for(self, shapes: dict[str, tuple[int, ...]]) -> Model:
        """A size is fixed until it changes. It is then left open, so that further sizes need no new code."""
        if self._model is None:
            return self._load(shapes)
        loaded = {info.name: info.shape or () for info in self._model.inputs}
        if all(fits(shape, loaded[name]) for name, shape in shapes.items()):
            return self._model
        return self._load({name: _covering(shape, loaded[name]) for name, shape in shapes.items()})

    def _require_no_loans(self) -> None:
        if self._loans:
            raise RuntimeError("an array from tensor() is still in use; keep the function, not its result")


def _covering(shape: tuple[int, ...], earlier: tuple[int | str | None, ...]) -> tuple[int | None, ...]:
    if len(shape) != len(earlier):
        return shape
    return tuple([now if now == before else None for now, before in zip(shape, earlier, strict=True)])
