"""The public face of a loaded model."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from numpy.typing import ArrayLike

from lanewise.api.feeds import checked_feeds
from lanewise.api.finished import Finished
from lanewise.api.loading import Loaded, Request
from lanewise.api.origin import Origin
from lanewise.api.profiler import StepProfile, profile_program
from lanewise.errors import InputError, LanewiseError
from lanewise.graph.limits import Limits, applying
from lanewise.graph.node import Array
from lanewise.graph.source import Fallback, TensorInfo
from lanewise.runtime.program import Program

if TYPE_CHECKING:
    import onnx

# Runs a program on its inputs and outputs.
Runner = Callable[[Program, Sequence[Array]], None]


class Model:
    """A model that is ready to run, from any number of threads at once. Made by `lanewise.load`."""

    def __init__(self, loaded: Loaded) -> None:
        self._inputs, self._outputs = loaded.source.inputs, loaded.source.outputs
        self._metadata = dict(loaded.source.metadata)
        self._open: Loaded | None = loaded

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
        results = self.run(dict(zip(names, arrays, strict=True)))
        outputs = tuple([results[info.name] for info in self._outputs])  # a file may list one twice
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

    def __reduce__(self) -> tuple[Any, ...]:
        """The model's files travel, and are compiled for the machine that they reach."""
        return _reopened, (self._state().request,)

    def _state(self) -> Loaded:
        if (state := self._open) is None:
            raise LanewiseError("the model has been closed")
        return state

    def _run(self, feeds: Mapping[str, ArrayLike], run_program: Runner) -> dict[str, Array]:
        source, parts, engine, _ = self._state()
        given = checked_feeds(source, feeds)
        if len(given) > len(source.inputs):
            with applying(engine.limits):
                parts = source.parts(frozenset([i.name for i in source.optional_inputs if i.name in given]))
        values = dict(given)
        for part in parts:
            arrays = [values[name] for name in part.inputs]
            if isinstance(part, Fallback):
                results = list(part.run(arrays))
            else:
                program = part.program if isinstance(part, Finished) else engine.program(part, arrays)
                results = program.new_outputs()
                run_program(program, [*arrays, *results])
            values.update(zip(part.outputs, results, strict=True))
        return {
            info.name: values[info.name].astype(info.dtype, copy=info.name in given) for info in self._outputs
        }


def _reopened(request: Request) -> Model:
    return Model(request.fulfil())


def load(
    model: "str | os.PathLike[str] | bytes | onnx.ModelProto",
    threads: int | None = None,
    *,
    fallback: Literal["warn", "error"] = "warn",
    limits: Limits = Limits(),  # noqa: B008
) -> Model:
    """Reads an ONNX or TFLite model. One with fixed shapes is compiled now, any other on its first run.

    Operators without generated code run through `onnx.reference` with a warning, or are refused if
    `fallback` is "error". A model that asks for more than `limits` allow is refused.
    """
    if fallback not in ("warn", "error"):
        raise InputError(f'fallback must be "warn" or "error", not {fallback!r}')
    if not isinstance(limits, Limits):
        raise InputError(f"limits must be a lanewise.Limits, not {type(limits).__name__}")
    with applying(limits):
        loaded = Request(Origin.of(model), threads, fallback, limits).fulfil()
    if slow := sorted({part.operator for part in loaded.parts if isinstance(part, Fallback)}):
        warnings.warn(f"these operators run slowly, through onnx.reference: {', '.join(slow)}", stacklevel=2)
    return Model(loaded)
