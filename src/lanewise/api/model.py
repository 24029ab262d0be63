"""The public face of a loaded model."""

import os
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from numpy.typing import ArrayLike

import lanewise
from lanewise import settings
from lanewise.api.feeds import checked_shapes
from lanewise.api.loading import LoadedModel
from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.api.pickling import pickle_arguments
from lanewise.api.stream import Stream, closed_error
from lanewise.forking import imported
from lanewise.graph.limits import Limits, applying
from lanewise.graph.node import Array
from lanewise.importers import find_model
from lanewise.program.interface import TensorInfo
from lanewise.program.parts import Fallback, parts_of_kind
from lanewise.targets import Precision

if TYPE_CHECKING:
    import onnx

    from lanewise.api.profiler import StepProfile


class Model:
    """A model that is ready to run, from any number of threads at once. Made by `lanewise.load`."""

    def __init__(self, loaded: LoadedModel) -> None:
        self.interface = loaded.interface
        self._open: LoadedModel | None = loaded
        self._streams = weakref.WeakSet[Stream]()

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self.interface.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self.interface.outputs

    @property
    def metadata(self) -> dict[str, str]:
        """The key and value pairs that the file carries."""
        return dict(self.interface.metadata)

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs by name, in the model's order. The caller owns the arrays."""
        loaded = self._open or self._loaded()
        outputs = loaded.run(feeds)
        if loaded.single_call:
            loaded.single_call.use()  # only now, because a call that is refused does not count
        return outputs

    def __call__(self, *arrays: ArrayLike) -> Any:
        """Takes the inputs in order, and returns the output, or a tuple if there are several."""
        loaded = self._open or self._loaded()
        outputs = loaded.call(arrays)
        if loaded.single_call:
            loaded.single_call.use()
        return outputs

    def stream(self) -> Stream:
        """For a model with state, such as a TFLite LSTM. Each stream carries a state of its own."""
        stream = Stream(self._loaded())
        self._streams.add(stream)
        return stream

    def profile(self, feeds: Mapping[str, ArrayLike]) -> "tuple[StepProfile, ...]":
        """Runs the model several times, and reports on its steps, its fallbacks and Python's share."""
        profile_calls = imported("lanewise.api.profiler").profile_calls
        return tuple(profile_calls(self._loaded(), feeds))

    def close(self) -> None:
        """Frees the model's memory, as soon as the calls that are under way have returned."""
        self._open = None
        for stream in list(self._streams):
            stream._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs, outputs = ([info.name for info in infos] for infos in (self.inputs, self.outputs))
        return f"<lanewise.Model {inputs} -> {outputs}{'' if self._open else ', closed'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """The model's files travel, and are compiled for the machine that they reach."""
        return lanewise._unpickle, pickle_arguments(self._loaded())

    def _loaded(self) -> LoadedModel:
        if (loaded := self._open) is None:
            raise closed_error()
        return loaded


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
