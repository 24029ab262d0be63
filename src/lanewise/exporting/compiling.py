"""A model compiled for inputs of fixed shapes, with a template for every call that it can make."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from lanewise.compiler.code import Generator
from lanewise.compiler.model import Compilation, compile_model
from lanewise.compiler.templates import Compiler
from lanewise.errors import InputError, UnsupportedError
from lanewise.exporting.interface import CArray
from lanewise.importers.compositions.decompositions import computed_type
from lanewise.program.interface import Interface, TensorInfo, fits
from lanewise.program.known import KnownTensor
from lanewise.program.parts import Fallback, parts_of_kind
from lanewise.program.source import Source
from lanewise.targets import Target

InputShapes = Mapping[str, Sequence[int]]


def fixed_inputs(interface: Interface, shapes: InputShapes) -> tuple[CArray, ...]:
    """In the model's order. Inputs with defaults keep them."""
    names = [info.name for info in interface.inputs]
    if not isinstance(shapes, Mapping):
        raise InputError(f"shapes must be a dict from input name to shape, not {type(shapes).__name__}")
    for name in shapes:
        if name not in names:
            raise InputError(f"the model has no input {name!r}; it takes {', '.join(map(repr, names))}")
    return tuple([_c_array(info, _fixed_shape(info, shapes)) for info in interface.inputs])


def compilations(
    source: Source, inputs: Sequence[CArray], target: Target, thread_counts: Sequence[int]
) -> list[Compilation]:
    """One for each count. They share their weights, and every run starts from the initial state."""
    definition = source.define(frozenset())
    fallbacks = list(parts_of_kind(Fallback, definition.program.body))
    if slow := {part.operator: part.label for part in reversed(fallbacks)}:
        listed = "; ".join(f"{operator} (first at {label})" for operator, label in sorted(slow.items()))
        raise UnsupportedError(f"cannot export operators that run only in Python: {listed}")
    known = [KnownTensor.declared(tensor.shape, tensor.dtype, tensor.shape) for tensor in inputs]
    compiler, found = Compiler(target, 1, generate=ir_modules, is_final=True), []
    for threads in thread_counts:
        found.append(compile_model(definition, known, replace(compiler, threads=threads)))
        if reasons := found[-1].undecided:
            raise UnsupportedError(
                f"cannot export, as every shape must follow from the inputs': {reasons[0]}"
            )
    return found


def fixed_outputs(interface: Interface, compilation: Compilation) -> tuple[CArray, ...]:
    pairs = zip(interface.outputs, filter(None, compilation.results), strict=True)
    return tuple([_c_array(info, known.shape) for info, known in pairs])


def ir_modules(generators: Mapping[str, Generator], target: Target) -> dict[str, bytes]:
    return {symbol: generator.ir(target, symbol).encode() for symbol, generator in generators.items()}


def _c_array(info: TensorInfo, shape: tuple[int, ...]) -> CArray:
    return CArray(info.name, shape, computed_type(info.dtype), info.scale, info.zero_point)


def _fixed_shape(info: TensorInfo, shapes: InputShapes) -> tuple[int, ...]:
    declared = info.shape
    if info.name not in shapes:
        fixed = tuple([extent for extent in declared or () if isinstance(extent, int)])
        if fixed != declared:
            raise InputError(
                f"input {info.name!r} has the unfixed shape {declared}; choose one with --shape or shapes="
            )
        return fixed
    chosen = given.tolist() if isinstance(given := shapes[info.name], np.ndarray) else given
    if not isinstance(chosen, Sequence) or not all(isinstance(n, Integral) and n > 0 for n in chosen):
        raise InputError(f"the shape of input {info.name!r} must be positive whole numbers, not {chosen!r}")
    shape = tuple(map(int, chosen))
    if declared is not None and not fits(shape, declared):
        raise InputError(f"input {info.name!r} must have shape {declared}, not {shape}")
    return shape
