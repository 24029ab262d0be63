"""A model and its user's choices, on their way to the C functions for any target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lanewise.compiler.templates import Compiler
from lanewise.covering.program import Cover, cover_model
from lanewise.covering.space import Space
from lanewise.errors import UnsupportedError, prefixed
from lanewise.executable.image import WeightOffset
from lanewise.exporting.entries import EntryPoints
from lanewise.exporting.interface import CArray, CInterface, state_offsets
from lanewise.exporting.linked import Linked
from lanewise.exporting.measures import Measures
from lanewise.exporting.objects import require_addressable
from lanewise.graph.limits import Limits, applying
from lanewise.graph.node import Array
from lanewise.program.interface import Ranges, TensorInfo, computed_type
from lanewise.program.parts import KNOWN_DRAW
from lanewise.program.source import Source
from lanewise.shapes.sizes import specialise
from lanewise.targets import Target


@dataclass(frozen=True)
class ExportJob:
    source: Source
    ranges: dict[str, Ranges]
    space: Space
    name: str
    os: str
    threads: int
    limits: Limits

    @cached_property
    def _inputs(self) -> tuple[CArray, ...]:
        return tuple([_input(info, self.ranges[info.name]) for info in self.source.interface.inputs])

    def covers(self, compiler: Compiler) -> list[Cover]:
        """For one thread, and last for all. They share their weights."""
        inputs, state = self._inputs, self.source.interface.state
        require_addressable(compiler.target, *[tensor.most_bytes for tensor in inputs])
        definition, ranges = self.source.definition, [tensor.ranges for tensor in inputs]
        declared = [*[tensor.shape for tensor in inputs], *[x.initial.shape for x in state]]
        with applying(self.limits), prefixed("cannot export the model"):
            covers = [
                cover_model(definition, ranges, declared, replace(compiler, threads=n), self.space)
                for n in dict.fromkeys([1, self.threads])
            ]
            if list(covers[0].declared) != declared:
                raise UnsupportedError(
                    "a run changes the shape of its state. If every run should start afresh, give "
                    '--state reset (state="reset" in Python)'
                )
        return covers

    def entry_points(self, target: Target, covers: Sequence[Cover], offset: WeightOffset) -> EntryPoints:
        declared, limits, space = self.source.interface, self.limits, self.space
        bits = target.architecture.word_bits
        bounded = replace(limits, memory_bytes=min(limits.memory_bytes, (1 << bits - 1) - 1))
        programs = [Linked(x, offset, bounded, bits // 8, f"lanewise.{i}") for i, x in enumerate(covers)]
        initial = [variable.initial for variable in declared.state]
        if draws := covers[0].model.program.draws:
            initial.append(np.zeros(KNOWN_DRAW.shape, KNOWN_DRAW.dtype))
        measures = Measures(list(self.ranges.values()), programs, state_offsets(initial)[-1], space, limits)
        workspace_bytes, *most_bytes = specialise([measures.most.workspace, *measures.most.outputs])
        _require_bounded(target, workspace_bytes, *most_bytes)
        outputs = [
            CArray(
                x.name, covers[0].result_shape(i, space), computed_type(x.dtype), x.scale, x.zero_point, size
            )
            for i, (x, size) in enumerate(zip(declared.outputs, most_bytes, strict=False))
        ]
        ranks = [len(x.shape) for tensors, _ in covers[0].results for x in (*covers[0].inputs, *tensors)]
        interface = CInterface(
            name=self.name,
            target=target,
            os=self.os,
            threads=self.threads,
            most_trips=limits.nodes,
            inputs=self._inputs[: len(declared.given_inputs)],
            outputs=tuple(outputs),
            most_rank=max(1, *ranks),
            state=initial,
            draws=draws,
            preprocess=declared.ends.preprocess,
            postprocess=declared.ends.postprocess,
        )
        return EntryPoints(interface, programs, measures, workspace_bytes)


def constants_of(covers: Sequence[Cover]) -> list[Array]:
    return [array for cover in covers for template in cover.model.templates for array in template.constants]


def _input(info: TensorInfo, ranges: Ranges) -> CArray:
    shape, dtype = tuple([x[0] if len(x) == 1 else None for x in ranges]), computed_type(info.dtype)
    most_bytes = math.prod([x[-1] for x in ranges], start=dtype.itemsize)
    return CArray(info.name, shape, dtype, info.scale, info.zero_point, most_bytes, ranges)


def _require_bounded(target: Target, *sizes: int) -> None:
    if max(sizes) >= (most := min(Limits().memory_bytes, 1 << target.architecture.word_bits - 1)):
        raise UnsupportedError(
            f"a run may need an array of {max(sizes)} bytes, too large for an export to {target.name}, which "
            f"takes under {most}. Narrow the ranges. If the data decides a size, lower the limits on nodes, "
            "which bounds the trips of loops, or on memory_bytes"
        )
