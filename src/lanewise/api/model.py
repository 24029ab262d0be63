"""The public face of a loaded model."""

import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

import lanewise
from lanewise.api.pickling import pickle_arguments
from lanewise.api.running import OpenModel
from lanewise.api.stream import Stream, closed_error
from lanewise.distributions import with_compiler
from lanewise.graph.node import Array
from lanewise.program.boxes import Boxes
from lanewise.program.interface import TensorInfo
from lanewise.program.preprocess import Preprocess

if TYPE_CHECKING:
    from lanewise.api.profiler import StepProfile


class Model:
    """A model that is ready to run, from any number of threads at once. Made by `load` or `load_compiled`."""

    def __init__(self, loaded: OpenModel) -> None:
        self.interface = loaded.interface
        self._open: OpenModel | None = loaded
        self._streams = weakref.WeakSet[Stream]()

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self.interface.given_inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self.interface.outputs

    @property
    def metadata(self) -> dict[str, str]:
        """The key and value pairs that the file carries."""
        return dict(self.interface.metadata)

    @property
    def preprocess(self) -> Preprocess | None:
        """As it was compiled in, with what the file states and the defaults filled in."""
        return self.interface.ends.preprocess

    @property
    def postprocess(self) -> Boxes | None:
        """Likewise."""
        return self.interface.ends.postprocess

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
        profile_calls = with_compiler("lanewise.api.profiler", "profile").profile_calls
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
        """The model's files travel, and are opened anew on the machine that they reach."""
        return lanewise._unpickle, pickle_arguments(self._loaded())

    def _loaded(self) -> OpenModel:
        if (loaded := self._open) is None:
            raise closed_error()
        return loaded
