"""From a model's files to parts that are ready to run, by way of the cache if it can be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from lanewise import settings
from lanewise.api import finished
from lanewise.api.finished import Finished
from lanewise.api.origin import Origin
from lanewise.api.plans import Engine
from lanewise.errors import ModelError
from lanewise.graph.limits import Limits, applying
from lanewise.graph.node import FLOAT, Array
from lanewise.graph.source import Part, Source, Subgraph
from lanewise.runtime.memory import trim_heap
from lanewise.runtime.program import Program
from lanewise.targets import Target


class Loaded(NamedTuple):
    source: Source
    parts: Sequence[Part | Finished]  # for a call that feeds no optional input
    engine: Engine
    request: "Request"


@dataclass(frozen=True)
class Request:
    """The arguments of `load`."""

    origin: Origin
    threads: int | None
    fallback: Literal["warn", "error"]
    limits: Limits

    def fulfil(self) -> Loaded:
        target, threads = settings.host_target(), settings.thread_count(self.threads)
        name = finished.entry_name(self.origin, target, threads, self.fallback, self.limits)
        with applying(self.limits):
            if restored := finished.restore(name, self.origin):
                return self._reduced(*restored, target, threads)
            loaded = self._parsed(target, threads)
        if isinstance(part := loaded.parts[0], Finished):
            interface = {field: value for field, value in vars(loaded.source).items() if field != "parts"}
            finished.save(name, self.origin, interface, part)
            loaded = self._reduced(interface, part, target, threads)
        trim_heap()
        return loaded

    def _parsed(self, target: Target, threads: int) -> Loaded:
        """Compiles now what does not depend on the inputs, and learns the outputs' shapes from it."""
        source = self.origin.source(self.fallback)
        engine = Engine(target, threads, self.limits, source)
        parts: Sequence[Part | Finished] = source.parts(frozenset())
        if isinstance(first := parts[0], Subgraph) and (program := _fixed_program(source, first, engine)):
            found = dict(zip(first.outputs, program.plan.outputs, strict=True))
            outputs = [replace(o, shape=found[o.name][0]) if o.name in found else o for o in source.outputs]
            source = replace(source, outputs=tuple(outputs))
            parts = [Finished(first.inputs, first.outputs, program)] if len(parts) == 1 else parts
        return Loaded(source, parts, engine, self)

    def _reduced(self, interface: dict[str, Any], part: Finished, target: Target, threads: int) -> Loaded:
        """Holds only packed weights, and parses the files again if an optional input is ever fed."""
        parsed = cache(lambda: self.origin.source(self.fallback))
        source = Source(parts=lambda fed: parsed().parts(fed), **interface)
        return Loaded(source, [part], Engine(target, threads, self.limits, source), self)


def _fixed_program(source: Source, subgraph: Subgraph, engine: Engine) -> Program | None:
    shapes = {
        info.name: (info.shape, FLOAT if info.dtype == np.float16 else info.dtype)
        for info in source.inputs
        if info.shape is not None and all(isinstance(extent, int) for extent in info.shape)
    }
    if subgraph.by_value or not shapes.keys() >= set(subgraph.inputs):
        return None
    return engine.program(subgraph, [blank(*shapes[name]) for name in subgraph.inputs])


def blank(shape: Any, dtype: np.dtype[Any]) -> Array:
    """Stands for an array while planning, and takes no memory."""
    try:
        return np.broadcast_to(np.zeros((), dtype), shape)
    except ValueError as error:
        raise ModelError(f"an input of shape {shape} cannot exist: {error}") from None
