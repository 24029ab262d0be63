"""From a model's files to parts that are ready to run. The compiler is imported only if the cache fails."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lanewise import cache, settings
from lanewise.api.origin import Origin
from lanewise.api.plans import PlanKey, Plans
from lanewise.api.repeating import CheckedCall
from lanewise.api.state import SingleCall
from lanewise.api.stored import StoredModel
from lanewise.errors import InputError, ModelError, refusing, reraise_from_signal_handler
from lanewise.executable.model import CompiledPart, Template, Wiring
from lanewise.forking import imported, lock_of
from lanewise.graph.limits import Limits, applying
from lanewise.graph.node import FLOAT, Array, DType, Node
from lanewise.program.source import (
    DeclaredShapes,
    Interface,
    Part,
    Source,
    Subgraph,
    TensorInfo,
    holds_dimensions,
    parts_of_kind,
)
from lanewise.runtime.memory import Workspaces, trim_heap
from lanewise.runtime.program import Program
from lanewise.targets import Precision

if TYPE_CHECKING:
    from lanewise.compiler.constants import PackedConstants

Ran = Iterable[tuple[tuple[str, ...], Program]]  # the earlier parts of a call, with their outputs' names


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of `load`. A pickle holds them by name, so a new one needs a default."""

    threads: int | None
    fallback: Literal["warn", "error"]
    limits: Limits
    precision: Precision | None = None
    signature: str | None = None
    shapes: DeclaredShapes | None = None
    state: Literal["reset"] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.limits, Limits):
            raise InputError(f"limits must be a lanewise.Limits, not {type(self.limits).__name__}")
        if not isinstance(self.signature, str | None):
            raise InputError(f"signature must be a str, not {type(self.signature).__name__}")
        if not isinstance(self.state, str | None) or self.state not in ("reset", None):
            raise InputError(f"state must be 'reset' or None, not {self.state!r}")


class _LazyParser:
    """Parses a model's files when they are first needed."""

    def __init__(self, origin: Origin, options: LoadOptions) -> None:
        self._origin, self._options = origin, options
        self._source: Source | None = None

    def source(self) -> Source:
        with lock_of(self):
            if self._source is None:
                options = self._options
                self._source = self._origin.source(options.fallback, options.signature, options.shapes)
            return self._source

    def subgraphs(self, parts: Sequence[Wiring]) -> list[Subgraph]:
        """They cause no parsing unless they are traced."""
        return [
            Subgraph(inputs, outputs, partial(self._trace, position), frozenset(by_value), frozenset(counted))
            for position, (inputs, outputs, by_value, counted) in enumerate(parts)
        ]

    def _trace(self, position: int, inputs: Sequence[Node]) -> Sequence[Node]:
        subgraph = self.source().parts(frozenset())[position]
        assert isinstance(subgraph, Subgraph)
        return subgraph.trace(inputs)


class LoadedModel:
    """All that an open Model holds."""

    interface: Interface
    parts: Sequence[Part]  # for a call that feeds no optional input

    def __init__(self, origin: Origin, options: LoadOptions) -> None:
        precision = settings.precision(options.precision)
        options = replace(options, precision=precision)  # so that a pickle's answers are the same anywhere
        self.origin, self.options = origin, options
        self.target, self.threads = settings.host_target(precision), settings.thread_count(options.threads)
        self.last_call: CheckedCall | None = None
        self._parser, self._workspaces = _LazyParser(origin, options), Workspaces()
        self._plans: dict[tuple[str, ...], Plans] = {}
        self._constants: PackedConstants | None = None
        compiled_for = replace(options, threads=self.threads, state=None)
        self._stored = StoredModel((cache.SOURCE_STAMP, origin.digests[None], self.target, compiled_for))
        with applying(options.limits):
            stored = self._stored.read(origin)
            if stored and stored[0].parts:
                self.interface, self.parts = stored[0].interface, self._parser.subgraphs(stored[0].parts)
                if not self._has_one_shape():
                    origin.hold()  # a new class of sizes will need the graph
            else:
                source = self._parser.source()
                self.interface, self.parts = source.interface, source.parts(frozenset())
                del source
            subgraphs = list(parts_of_kind(Subgraph, self.parts))
            for part in stored:
                self._plans_of(subgraphs[part.position]).add(part.signature, part.template)
            self._compile_fixed_part()
        self.single_call = SingleCall() if self.interface.has_state and options.state is None else None
        if not stored:
            trim_heap()

    def program(self, subgraph: Subgraph, arrays: Sequence[Array], earlier: Ran = ()) -> Program:
        plans, key = self._plans_of(subgraph), PlanKey.of(subgraph, arrays)
        if program := plans.program(key):
            return program
        with lock_of(self):
            if program := plans.program(key):  # another thread has made its template meanwhile
                return program
            template = self._compile(subgraph, arrays, earlier)
            plans.add(key.signature, template)
            self._store(subgraph, arrays, key.signature, template)
            program = plans.program(key)
        assert program, "a template takes the call that it was made for"
        return program

    @property
    def is_repeatable(self) -> bool:
        """Whether one program, chosen by shapes alone, takes the caller's arrays and gives the results."""
        (part, *others), inputs, outputs = self.parts, self.interface.inputs, self.interface.outputs
        if others or not isinstance(part, Subgraph) or part.by_value or self.single_call:
            return False
        return (
            len(part.inputs) == len(inputs)
            and part.outputs == tuple([info.name for info in outputs])
            and not any(info.dtype == np.float16 for info in inputs + outputs)
        )

    def planned_shapes(self, shapes: DeclaredShapes) -> dict[str, tuple[int, ...]]:
        """Plans the first part, if inputs of these shapes settle it, and gives its outputs' shapes."""
        inputs = [replace(info, shape=shapes.get(info.name, info.shape)) for info in self.interface.inputs]
        first = self.parts[0]
        arrays = _fixed_inputs(first, replace(self.interface, inputs=tuple(inputs)))
        if arrays is None or not isinstance(first, Subgraph):
            return {}
        plan = self.program(first, arrays).plan
        return {name: shape for name, (shape, _) in zip(first.outputs, plan.outputs, strict=True)}

    def parts_with(self, optional_inputs: frozenset[str]) -> Sequence[Part]:
        with applying(self.options.limits):
            return self._parser.source().parts(optional_inputs)

    def _plans_of(self, part: Part) -> Plans:
        names = part.outputs + part.inputs
        return self._plans.get(names) or self._plans.setdefault(names, Plans(self._workspaces))

    def _has_one_shape(self) -> bool:
        return len(self.parts) == 1 and _fixed_inputs(self.parts[0], self.interface) is not None

    def _compile_fixed_part(self) -> None:
        """Compiles the first part if its shapes are fixed, which gives the shapes of its outputs too."""
        first, shapes = self.parts[0], self.planned_shapes({})
        if not shapes or not isinstance(first, Subgraph):
            return
        outputs = [replace(info, shape=shapes.get(info.name, info.shape)) for info in self.interface.outputs]
        self.interface = replace(self.interface, outputs=tuple(outputs))
        if len(self.parts) == 1:  # only packed weights are kept
            self._parser, self._constants = _LazyParser(self.origin, self.options), None
            self.parts = self._parser.subgraphs([_wiring(first)])

    def _compile(self, subgraph: Subgraph, arrays: Sequence[Array], earlier: Ran) -> Template:
        compiler = imported("lanewise.compiler.templates")
        if self._constants is None:
            self._constants = compiler.PackedConstants(self._stored.constants)
        with applying(self.options.limits), refusing("the model cannot be compiled"):
            declared = _inner_tensors(earlier) | self.interface.declared
            template: Template = compiler.subgraph_template(
                subgraph, arrays, declared, self.target, self.threads, self._constants
            )
        return template

    def _store(self, subgraph: Subgraph, arrays: Sequence[Array], signature: str, template: Template) -> None:
        """Unless the model came from memory, or it is for optional inputs or holds a caller's data."""
        given = [
            array for name, array in zip(subgraph.inputs, arrays, strict=True) if name in subgraph.by_value
        ]
        subgraphs = list(parts_of_kind(Subgraph, self.parts))
        if self.origin.is_on_disk and subgraph in subgraphs and all(map(holds_dimensions, given)):
            is_native = all(isinstance(part, Subgraph) for part in self.parts)
            wiring, position = (
                tuple(map(_wiring, subgraphs)) if is_native else None,
                subgraphs.index(subgraph),
            )
            self._stored.append(
                CompiledPart(self.interface, self.origin.digests, wiring, position, signature, template)
            )


def _inner_tensors(earlier: Ran) -> dict[str, TensorInfo]:
    """An extent that is fixed in the plan that makes a tensor stays so for those that read it."""
    return {
        name: TensorInfo(name, tuple([n if isinstance(n, int) else None for n in shape]), dtype)
        for names, program in earlier
        for name, (shape, dtype) in zip(names, program.blank_outputs, strict=True)
    }


def _wiring(subgraph: Subgraph) -> Wiring:
    by_value, counted = tuple(sorted(subgraph.by_value)), tuple(sorted(subgraph.counted))
    return Wiring(subgraph.inputs, subgraph.outputs, by_value, counted)


def _fixed_inputs(part: Part, interface: Interface) -> list[Array] | None:
    """Placeholders for the part's inputs, if the interface alone settles its plan."""
    fixed = {
        info.name: info
        for info in interface.inputs
        if info.shape is not None and all(isinstance(extent, int) for extent in info.shape)
    }
    if not isinstance(part, Subgraph) or part.by_value or not fixed.keys() >= set(part.inputs):
        return None
    return [_placeholder(fixed[name].shape, fixed[name].dtype) for name in part.inputs]


def _placeholder(shape: Any, dtype: DType) -> Array:
    """Stands for an array while planning, and takes no memory."""
    try:
        return np.broadcast_to(np.zeros((), FLOAT if dtype == np.float16 else dtype), shape)
    except ValueError as error:
        reraise_from_signal_handler(error)
        raise ModelError(f"an input of shape {shape} cannot exist: {error}") from None
