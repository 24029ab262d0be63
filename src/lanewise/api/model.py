"""The public face of a loaded model."""

import os
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Literal, Self

from numpy.typing import ArrayLike

import lanewise
from lanewise import settings
from lanewise.api.feeds import checked_feeds, checked_shapes
from lanewise.api.loading import LoadedModel, LoadOptions
from lanewise.api.origin import Origin
from lanewise.api.pickling import pickle_arguments
from lanewise.api.repeating import CheckedCall
from lanewise.api.runner import PartRunner
from lanewise.errors import InputError, LanewiseError
from lanewise.forking import imported
from lanewise.graph.limits import Limits, applying
from lanewise.graph.node import Array
from lanewise.importers import find_model
from lanewise.program.source import Fallback, TensorInfo, parts_of_kind, running_parts
from lanewise.runtime.program import Program
from lanewise.targets import Precision

if TYPE_CHECKING:
    import onnx

    from lanewise.api.profiler import StepProfile

_PLAIN = PartRunner()


class Model:
    """A model that is ready to run, from any number of threads at once. Made by `lanewise.load`."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._inputs, self._outputs = loaded.interface.inputs, loaded.interface.outputs
        self._metadata = dict(loaded.interface.metadata)
        self._outputs_in_order = itemgetter(*[info.name for info in self._outputs])
        self._open: LoadedModel | None = loaded

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._outputs

    @property
    def metadata(self) -> dict[str, str]:
        """The key and value pairs that the file carries."""
        return dict(self._metadata)

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """The outputs by name, in the model's order. The caller owns the arrays."""
        last_call = self._state().last_call
        return (last_call and last_call.repeat(feeds)) or self._run_guarded(feeds)

    def __call__(self, *arrays: ArrayLike) -> Any:
        """Takes the inputs in order, and returns the output, or a tuple if there are several."""
        if len(arrays) != len(self._inputs):
            names = tuple([info.name for info in self._inputs])
            raise InputError(f"the model takes {len(names)} arrays {names}, not {len(arrays)}")
        feeds: dict[str, ArrayLike] = {}
        for info in self._inputs:
            feeds[info.name] = arrays[len(feeds)]
        return self._outputs_in_order(self.run(feeds))

    def profile(self, feeds: Mapping[str, ArrayLike]) -> "tuple[StepProfile, ...]":
        """Runs the model several times, and reports on its steps, its fallbacks and Python's share."""
        profile_calls = imported("lanewise.api.profiler").profile_calls
        call_with = partial(self._run, feeds)
        plain_call = partial(call_with, _PLAIN) if self._state().single_call else partial(self.run, feeds)
        return tuple(profile_calls(feeds, plain_call, call_with))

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

    def _run_guarded(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        single_call = self._state().single_call
        outputs = self._run(feeds, _PLAIN)
        if single_call:
            single_call.use()  # only now, because a call that is refused does not count
        return outputs

    def _run(self, feeds: Mapping[str, ArrayLike], runner: PartRunner) -> dict[str, Array]:
        loaded = self._state()
        given, parts = checked_feeds(loaded.interface, feeds), loaded.parts
        if len(given) > len(self._inputs):
            parts = loaded.parts_with(frozenset(given) - {info.name for info in self._inputs})
        values, ran = dict(given), dict[tuple[str, ...], Program]()
        allocated: dict[str, Array] = {}  # any other value may be a view of an input, a constant or an output
        for part, arrays in running_parts(parts, values):
            if isinstance(part, Fallback):
                values.update(zip(part.outputs, runner.fallback(part, arrays), strict=True))
                continue
            program = ran[part.outputs] = loaded.program(part, arrays, ran.items())
            results = program.new_outputs()
            runner.native(part, program, arrays + results)
            for name, result in zip(part.outputs, results, strict=True):
                values[name] = allocated[name] = result
            if parts is loaded.parts and loaded.is_repeatable:
                inputs = dict(zip(part.inputs, arrays, strict=True))
                loaded.last_call = CheckedCall(inputs, program, part.outputs)
        outputs = {}
        for info in self._outputs:
            value = values[info.name]
            outputs[info.name] = value.astype(info.dtype, "C", copy=value is not allocated.get(info.name))
        return outputs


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
    A model with state, such as a TFLite LSTM, takes one call, or with `state` "reset" starts each from zero.
    """
    declared = None if shapes is None else checked_shapes(shapes)
    options = LoadOptions(threads, settings.fallback(fallback), limits, precision, signature, declared, state)
    with applying(limits):
        origin = Origin(*find_model(model))
    return load_origin(origin, options)


def load_origin(origin: Origin, options: LoadOptions) -> Model:
    """`load`, for a model that has been found."""
    loaded = LoadedModel(origin, options)
    if slow := sorted({part.operator for part in parts_of_kind(Fallback, loaded.parts)}):
        warnings.warn(f"these operators run slowly, in NumPy: {', '.join(slow)}", stacklevel=3)
    return Model(loaded)
