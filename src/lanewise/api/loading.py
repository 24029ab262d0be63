"""From a model's files to parts that are ready to run. The compiler is imported only if the cache fails."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lanewise import cache, settings
from lanewise.api.origin import Origin
from lanewise.api.repeating import CheckedCall
from lanewise.errors import InputError, ModelError, ignoring
from lanewise.executable.model import CompiledModel
from lanewise.executable.serialising import deserialise, serialise
from lanewise.forking import imported, lock_of
from lanewise.graph.limits import Limits, applying
from lanewise.graph.node import FLOAT, Array, DType
from lanewise.graph.source import Fallback, Interface, Part, Source, Subgraph
from lanewise.runtime.memory import Workspaces, pages, trim_heap
from lanewise.runtime.program import Program

if TYPE_CHECKING:
    from lanewise.api.plans import PlanCache


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of `load`. A pickle holds them by name, so a new one needs a default."""

    threads: int | None
    fallback: Literal["warn", "error"]
    limits: Limits

    def __post_init__(self) -> None:
        if not isinstance(self.limits, Limits):
            raise InputError(f"limits must be a lanewise.Limits, not {type(self.limits).__name__}")


@dataclass(frozen=True)
class CompiledPart:
    """A subgraph of fixed shapes, which needs only one program."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    program: Program


class LoadedModel:
    """All that an open Model holds."""

    interface: Interface
    parts: Sequence[Part | CompiledPart]  # for a call that feeds no optional input
    plans: "PlanCache"  # set when the files are parsed, as they must be to get a Subgraph

    def __init__(self, origin: Origin, options: LoadOptions) -> None:
        self.origin, self.options = origin, options
        self.target, self.threads = settings.host_target(), settings.thread_count(options.threads)
        self.last_call: CheckedCall | None = None
        self._source: Source | None = None
        key = cache.SOURCE_STAMP, origin.digests[None], self.target, replace(options, threads=self.threads)
        name = f"model_{hashlib.sha256(repr(key).encode()).hexdigest()[:48]}"
        with applying(options.limits):
            entry = cache.read(name, pages)
            if entry is not None and origin.has((cached := deserialise(entry)).digests):
                self._adopt(cached)
                return
            if compiled := self._compile():
                with ignoring(TypeError):  # its interface is not plain data, so it is compiled each time
                    cache.write(name, *serialise(compiled))
                self._adopt(compiled)
                self._source = None  # only packed weights are kept
                del self.plans
        trim_heap()

    @property
    def is_repeatable(self) -> bool:
        """Whether one program, chosen by shapes alone, takes the caller's arrays and gives the results."""
        (part, *others), inputs, outputs = self.parts, self.interface.inputs, self.interface.outputs
        if others or isinstance(part, Fallback) or (isinstance(part, Subgraph) and part.by_value):
            return False
        return (
            len(part.inputs) == len(inputs)
            and part.outputs == tuple([info.name for info in outputs])
            and not any(info.dtype == np.float16 for info in inputs + outputs)
        )

    def parts_with(self, optional_inputs: frozenset[str]) -> Sequence[Part]:
        with applying(self.options.limits):
            return self._parsed().parts(optional_inputs)

    def _adopt(self, model: CompiledModel) -> None:
        self.interface = model.interface
        self.parts = [CompiledPart(model.inputs, model.outputs, Program(model.plan, Workspaces()))]

    def _parsed(self) -> Source:
        with lock_of(self):
            if self._source is None:
                source, plans = self.origin.source(self.options.fallback), imported("lanewise.api.plans")
                self.plans = plans.PlanCache(source, self.target, self.threads, self.options.limits)
                self._source = source
            return self._source

    def _compile(self) -> CompiledModel | None:
        """Compiles the first part if its shapes are fixed. Returns it if it is the whole model."""
        source = self._parsed()
        self.interface, self.parts = source.interface, source.parts(frozenset())
        first = self.parts[0]
        if not isinstance(first, Subgraph) or (arrays := _fixed_inputs(first, source)) is None:
            return None
        plan = self.plans.program(first, arrays).plan
        shapes = {name: shape for name, (shape, _) in zip(first.outputs, plan.outputs, strict=True)}
        outputs = [replace(info, shape=shapes.get(info.name, info.shape)) for info in source.outputs]
        self.interface = replace(self.interface, outputs=tuple(outputs))
        if len(self.parts) > 1:
            return None
        return CompiledModel(self.interface, self.origin.digests, first.inputs, first.outputs, plan)


def _fixed_inputs(subgraph: Subgraph, interface: Interface) -> list[Array] | None:
    """Placeholders for the subgraph's inputs, if the interface alone settles its plan."""
    fixed = {
        info.name: info
        for info in interface.inputs
        if info.shape is not None and all(isinstance(extent, int) for extent in info.shape)
    }
    if subgraph.by_value or not fixed.keys() >= set(subgraph.inputs):
        return None
    return [_placeholder(fixed[name].shape, fixed[name].dtype) for name in subgraph.inputs]


def _placeholder(shape: Any, dtype: DType) -> Array:
    """Stands for an array while planning, and takes no memory."""
    try:
        return np.broadcast_to(np.zeros((), FLOAT if dtype == np.float16 else dtype), shape)
    except ValueError as error:
        raise ModelError(f"an input of shape {shape} cannot exist: {error}") from None
