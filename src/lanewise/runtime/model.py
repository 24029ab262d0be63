"""The public face of a loaded model."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from lanewise import settings
from lanewise.errors import InputError, LanewiseError, ModelError
from lanewise.graph.node import FLOAT, Array
from lanewise.graph.source import Fallback, Part, Source, Stretch, TensorInfo
from lanewise.importers import read_model
from lanewise.runtime.feeds import checked_feeds
from lanewise.runtime.profiler import StepProfile, profile_program
from lanewise.runtime.program import Program
from lanewise.runtime.stretches import Engine

if TYPE_CHECKING:
    import onnx

# Runs a program on its inputs and outputs.
Runner = Callable[[Program, Sequence[Array]], None]


class Model:
    """A model that is ready to run, from any number of threads at once. Made by `lanewise.load`."""

    def __init__(self, source: Source, engine: Engine) -> None:
        self._inputs, self._outputs = source.inputs, source.outputs
        self._metadata = dict(source.metadata)
        self._open: tuple[Source, Engine] | None = replace(source, parts=cache(source.parts)), engine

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
        return self._run(feeds, Program.run)

    def __call__(self, *arrays: ArrayLike) -> Any:
        """Takes the inputs in order, and returns the output, or a tuple if there are several."""
        names = [info.name for info in self._inputs]
        if len(arrays) != len(names):
            raise InputError(f"the model takes {len(names)} arrays {tuple(names)}, not {len(arrays)}")
        outputs = tuple(self.run(dict(zip(names, arrays, strict=True))).values())
        return outputs[0] if len(outputs) == 1 else outputs

    def profile(self, feeds: Mapping[str, ArrayLike]) -> tuple[StepProfile, ...]:
        """Runs the model several times, a step at a time, and reports on each step of generated code."""
        steps: list[StepProfile] = []
        self._run(feeds, lambda program, arrays: steps.extend(profile_program(program, arrays)))
        return tuple(steps)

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

    def _state(self) -> tuple[Source, Engine]:
        if (state := self._open) is None:
            raise LanewiseError("the model has been closed")
        return state

    def _run(self, feeds: Mapping[str, ArrayLike], run_program: Runner) -> dict[str, Array]:
        source, engine = self._state()
        given = checked_feeds(source, feeds)
        values = dict(given)
        for part in source.parts(frozenset([i.name for i in source.optional_inputs if i.name in given])):
            arrays = [values[name] for name in part.inputs]
            if isinstance(part, Stretch):
                program = engine.program(part, arrays)
                results: Sequence[Array] = program.new_outputs()
                run_program(program, [*arrays, *results])
            else:
                results = [np.array(result, order="C") for result in part.run(arrays)]
            values.update(zip(part.outputs, results, strict=True))
        return {
            info.name: values[info.name].astype(info.dtype, copy=info.name in given) for info in self._outputs
        }

    def _prepare(self, parts: Sequence[Part]) -> None:
        """Compiles now what does not depend on the inputs, and learns the outputs' shapes from it."""
        shapes = {
            info.name: (info.shape, FLOAT if info.dtype == np.float16 else info.dtype)
            for info in self._inputs
            if info.shape is not None and all(isinstance(extent, int) for extent in info.shape)
        }
        first = parts[0] if parts else None
        if isinstance(first, Stretch) and not first.by_value and shapes.keys() >= set(first.inputs):
            blanks = [blank(*shapes[name]) for name in first.inputs]
            found = dict(
                zip(first.outputs, self._state()[1].program(first, blanks).plan.outputs, strict=True)
            )
            self._outputs = tuple(
                replace(o, shape=found[o.name][0]) if o.name in found else o for o in self._outputs
            )


def blank(shape: Any, dtype: np.dtype[Any]) -> Array:
    """Stands for an array while planning, and takes no memory."""
    try:
        return np.broadcast_to(np.zeros((), dtype), shape)
    except ValueError as error:
        raise ModelError(f"an input of shape {shape} cannot exist: {error}") from None


def load(
    model: "str | os.PathLike[str] | bytes | onnx.ModelProto",
    threads: int | None = None,
    *,
    fallback: Literal["warn", "error"] = "warn",
) -> Model:
    """Reads an ONNX or TFLite model. One with fixed shapes is compiled now, any other on its first run.

    Operators without generated code run through `onnx.reference` with a warning, or are refused if
    `fallback` is "error".
    """
    if fallback not in ("warn", "error"):
        raise InputError(f'fallback must be "warn" or "error", not {fallback!r}')
    target, threads = settings.host_target(), settings.thread_count(threads)
    source = read_model(model, fallback)
    loaded = Model(source, Engine(target, threads, (*source.inputs, *source.optional_inputs)))
    parts = loaded._state()[0].parts(frozenset())
    if slow := sorted({part.operator for part in parts if isinstance(part, Fallback)}):
        warnings.warn(f"these operators run slowly, through onnx.reference: {', '.join(slow)}", stacklevel=2)
    loaded._prepare(parts)
    return loaded
