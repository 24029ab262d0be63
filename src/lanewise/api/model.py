"""The public face of a loaded model."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

from numpy.typing import ArrayLike

import lanewise
from lanewise import settings
from lanewise.api.feeds import checked_shapes
from lanewise.api.loading import LoadedModel
from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.api.pickling import pickle_arguments
from lanewise.errors import InputError, LanewiseError
from lanewise.forking import imported
from lanewise.graph.limits import Limits, applying
from lanewise.graph.node import Array
from lanewise.importers import find_model
from lanewise.program.interface import Interface, TensorInfo
from lanewise.program.parts import Fallback, parts_of_kind
from lanewise.targets import Precision

if TYPE_CHECKING:
    import onnx

    from lanewise.api.profiler import StepProfile


class _Callable(ABC):
    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        self._inputs, self._outputs = interface.inputs, interface.outputs
        self._outputs_in_order = itemgetter(*[info.name for info in self._outputs])

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._outputs

    @abstractmethod
    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]: ...

    def __call__(self, *arrays: ArrayLike) -> Any:
        """Takes the inputs in order, and returns the output, or a tuple if there are several."""
        if len(arrays) != len(self._inputs):
            names = tuple([info.name for info in self._inputs])
            raise InputError(f"the model takes {len(names)} arrays {names}, not {len(arrays)}")
        feeds: dict[str, ArrayLike] = {}
        for info in self._inputs:
            feeds[info.name] = arrays[len(feeds)]
        return self._outputs_in_order(self.run(feeds))


class Model(_Callable):
    """A model that is ready to run, from any number of threads at once. Made by `lanewise.load`."""

    def __init__(self, loaded: LoadedModel) -> None:
        super().__init__(loaded.interface)
        self._metadata = dict(loaded.interface.metadata)
        self._open: LoadedModel | None = loaded

    @property
    def metadata(self) -> dict[str, str]:
        """The key and value pairs that the file carries."""
        return dict(self._metadata)

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs by name, in the model's order. The caller owns the arrays."""
        loaded = self._state()
        outputs, _ = loaded.run(feeds, loaded.initial_state)
        if loaded.single_call:
            loaded.single_call.use()  # only now, because a call that is refused does not count
        return outputs

    def stream(self) -> "Stream":
        """For a model with state, such as a TFLite LSTM. Each stream carries a state of its own."""
        return Stream(self)

    def profile(self, feeds: Mapping[str, ArrayLike]) -> "tuple[StepProfile, ...]":
        """Runs the model several times, and reports on its steps, its fallbacks and Python's share."""
        profile_calls = imported("lanewise.api.profiler").profile_calls
        return tuple(profile_calls(self._state(), feeds))

    def close(self) -> None:
        """Frees the model's memory, as soon as the calls that are under way have returned."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs, outputs = ([info.name for info in infos] for infos in (self._inputs, self._outputs))
        return f"<lanewise.Model {inputs} -> {outputs}{'' if self._open else ', closed'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """The model's files travel, and are compiled for the machine that they reach."""
        return lanewise._unpickle, pickle_arguments(self._state())

    def _state(self) -> LoadedModel:
        if (state := self._open) is None:
            raise LanewiseError("the model has been closed")
        return state


class Stream(_Callable):
    """A run of calls that carries the model's state from each to the next. Made by `Model.stream`.

    It shares the model's weights. One thread at a time may use it.
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model.interface)
        self._model, self._values = model, model._state().initial_state

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """As `Model.run`. A call that raises an error leaves the state as it was."""
        outputs, self._values = self._model._state().run(feeds, self._values)
        return outputs

    def reset(self) -> None:
        """Goes back to the state that the model starts from."""
        self._values = self._model._state().initial_state

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream cannot be pickled or copied; make another from its model")


def load(
    model: "str | os.PathLike[str] | bytes | onnx.ModelProto",
    threads: int | None = None,
    *,
    signature: str | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    state: Literal["reset"] | None = None,
    precision: Precision | None = None,
    fallback: Literal["warn", "error"] | None = None,
    limits: Limits = Limits(),  # noqa: B008
) -> Model:
    """Reads an ONNX or TFLite model. One with fixed shapes is compiled now, any other on its first run.

    Operators without generated code run in NumPy with a warning, or are refused if
    `fallback` is "error". A model that asks for more than `limits` allow is refused.
    With `precision` "fast", float layers use 16-bit products where those are quicker.
    `signature` picks one of a TFLite file's signatures, and `shapes` replaces the shapes that inputs declare.
    A model with state is run through `Model.stream`. With `state` "reset", each plain call starts afresh.
    """
    declared = None if shapes is None else checked_shapes(shapes)
    options = LoadOptions(threads, settings.fallback(fallback), limits, precision, signature, declared, state)
    with applying(limits):
        origin = Origin(*find_model(model))
    return Model(load_origin(origin, options))


def load_origin(origin: Origin, options: LoadOptions) -> LoadedModel:
    """`load`, for a model that has been found."""
    loaded = LoadedModel(origin, options)
    if slow := sorted({part.operator for part in parts_of_kind(Fallback, loaded.program.body)}):
        warnings.warn(f"these operators run slowly, in NumPy: {', '.join(slow)}", stacklevel=3)
    return loaded
