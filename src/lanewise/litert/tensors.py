"""LiteRT's cycle of resizing, allocating, filling and invoking, for one subgraph."""

import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tflite

from lanewise.api.loading import LoadedModel
from lanewise.errors import LanewiseError, ModelError, ignoring
from lanewise.graph.limits import check_shape
from lanewise.graph.node import Array
from lanewise.importers.tflite.handles import tensor_variable
from lanewise.importers.tflite.signatures import Signature, unique_name
from lanewise.importers.tflite.tensors import listed
from lanewise.litert.details import DeclaredTensor
from lanewise.litert.variables import Variables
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
        self,
        graph: tflite.SubGraph,
        signature: Signature | None,
        load: Callable[[DeclaredShapes], LoadedModel],
        variables: Variables,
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
        self.subgraph = signature.subgraph if signature else 0
        self._graph, self._load, self._variables = graph, load, variables
        self._model: LoadedModel | None = None
        self._variable_inputs: dict[
            int, int
        ] = {}  # inputs that an operator changes in place: their variables
        self._last_outputs: Sequence[Array] = ()
        self._arrays: dict[int, Array] = {}
        self._is_allocated = False  # and false again after a resize
        self._loans: weakref.WeakSet[_Loan] = weakref.WeakSet()
        self._knows_output_shapes = True

    def details(self, index: int) -> dict[str, Any]:
        self._update_output_shapes(index)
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
            self._variables.declare(model.interface.state)
            planned = {}
            # Another signature may yet give a variable the shape that these inputs need.
            with ignoring(*[ModelError for variable in model.interface.state if variable.is_resource]):
                planned = model.planned_shapes(shapes, self._variables.state_for(model))
        state = {variable.name: position for position, variable in enumerate(model.interface.state)}
        self._model = model
        self._variable_inputs = {
            index: state[name]
            for index in self.inputs
            if (name := tensor_variable(self.subgraph, index)) in state
        }
        for index, info in zip(self.outputs, model.interface.outputs, strict=True):
            self._shapes[index] = planned.get(info.name, self._shapes[index])
        self._knows_output_shapes = all(info.name in planned for info in model.interface.outputs)
        for index, shape in self._shapes.items():
            # As in LiteRT, a tensor keeps its values while others are resized.
            if index not in self._arrays or self._arrays[index].shape != shape:
                self._arrays[index] = np.zeros(shape, self._declared[index].dtype)
        self._is_allocated = True
        self.reset()

    def array(self, index: int) -> Array:
        if operator.index(index) not in self._declared:
            raise ValueError(
                f"tensor {index} is not an input or an output, which are {list(self._declared)}. "
                "lanewise keeps no other tensors"
            )
        if not self._is_allocated:
            raise ValueError("the tensors are not allocated; call allocate_tensors() first")
        self._update_output_shapes(index)
        return self._arrays[index]

    def lend(self, index: int) -> Array:
        loan = _Loan(self.array(index))
        self._loans.add(loan)
        return np.asarray(loan)

    def fill(self, index: int, value: Any) -> None:
        array, given = self.array(index), np.asarray(value)
        has_type = given.dtype == array.dtype or given.dtype.newbyteorder("=") == array.dtype
        if not has_type or given.shape != array.shape:
            raise ValueError(
                f"tensor {index} ({self._declared[index].name!r}) takes {array.dtype} {array.shape}, "
                f"not {given.dtype} {given.shape}"
            )
        array[...] = given

    def invoke(self) -> None:
        self._require_no_loans()
        if not self._is_allocated or (model := self._model) is None:
            raise RuntimeError("the tensors are not allocated; call allocate_tensors() first")
        carrier = self._variables.carrier_for(model)  # `allocate` ends one, as it may replace the inputs
        try:  # `raising` would take as long as a small model
            if (outputs := carrier.repeat((), ())) is None:
                feeds = self._feeds()
                outputs = carrier.run(feeds, [feeds[name] for name in model.input_names])
        except LanewiseError as error:
            raise RuntimeError(*error.args) from error
        if outputs is not self._last_outputs:
            self._keep(outputs)
        if self._variable_inputs:
            for index, position in self._variable_inputs.items():
                self._arrays[index][...] = carrier.state[position].reshape(self._shapes[index])

    def reset(self) -> None:
        """Resets the variable tensors."""
        variables = self._model.interface.state if self._model else ()
        self._variables.reset_tensors(variables)
        for index, position in self._variable_inputs.items():
            initial = variables[position].initial
            self._arrays[index][...] = initial.flat[0] if initial.size else 0

    def input_shapes(self) -> dict[int, tuple[int, ...]]:
        return {index: self._shapes[index] for index in self.inputs}

    def values(self) -> dict[int, Array]:
        """What another interpreter needs to go on from here: inputs, outputs and variable tensors."""
        known = self._arrays if self._last_outputs else self._arrays.keys() & self.inputs
        values = {index: x for index in known if (x := self._arrays[index]).shape == self._shapes[index]}
        if self._model and self._is_allocated:  # allocating would reset them
            names = [variable.name for variable in self._model.interface.state]
            state = dict(zip(names, self._variables.state_for(self._model), strict=True))
            for index in range(self._graph.TensorsLength()):
                if (name := tensor_variable(self.subgraph, index)) in state and index not in values:
                    values[index] = state[name].astype(DeclaredTensor.read(self._graph, index).dtype)
        return values

    def _feeds(self) -> dict[str, Array]:
        return {name: self._arrays[index] for name, index in self._input_indices.items()}

    def _keep(self, outputs: Sequence[Array]) -> None:
        for index, array in zip(self.outputs, outputs, strict=False):
            if index not in self.inputs:
                self._arrays[index], self._shapes[index] = array, array.shape
        self._last_outputs, self._knows_output_shapes = outputs, True

    def _update_output_shapes(self, index: int) -> None:
        """Planning does not see past a fallback, so the shapes after one take a trial run to find."""
        if not self._knows_output_shapes and self._is_allocated and self._model and index not in self.inputs:
            self._knows_output_shapes = True
            with ignoring(LanewiseError):  # the inputs may not be filled yet
                self._keep(
                    self._model.check_and_run(self._feeds(), self._variables.state_for(self._model))[0]
                )

    def _model_for(self, shapes: dict[str, tuple[int, ...]]) -> LoadedModel:
        """A size is fixed until it changes. It is then left open, so that further sizes need no new code."""
        if self._model is None:
            return self._load(shapes)
        loaded = {info.name: info.shape or () for info in self._model.interface.inputs}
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
