"""From a parsed file to its interface and its program."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from lanewise.errors import ModelError, UnsupportedError, refusing
from lanewise.graph.node import DType, constant
from lanewise.importers.compositions.decompositions import computed_type
from lanewise.importers.parts.ordering import running_order
from lanewise.importers.parts.parsed import UNDECLARED, ParsedModel
from lanewise.importers.parts.partition import Division, Partition
from lanewise.importers.rules.drawing import with_draws
from lanewise.importers.rules.registry import OperandInfo
from lanewise.program.interface import Interface, TensorInfo
from lanewise.program.parts import DRAW, KNOWN_DRAW, Program
from lanewise.program.source import Definition, Source


def source_of(parsed: ParsedModel, may_fall_back: bool) -> Source:
    names = [info.name for info in parsed.inputs]
    if len(set(names)) != len(names) or not all(names):
        raise ModelError(f"inputs need distinct names; found {names}")
    if not parsed.outputs or not all(info.name for info in parsed.outputs):
        raise ModelError("the model has no outputs, or one without a name")
    required = tuple([info for info in parsed.inputs if info.name not in parsed.constants])
    optional = tuple([info for info in parsed.inputs if info.name in parsed.constants])
    state = frozenset([variable.input for variable in parsed.state])
    usual = _definition(parsed, [*required], state, may_fall_back)

    @lru_cache(maxsize=8)
    def define(fed: frozenset[str]) -> Definition:
        inputs = [*required, *[info for info in optional if info.name in fed]]
        with refusing("the model is damaged"):
            return usual if fed == state else _definition(parsed, inputs, fed, may_fall_back)

    types = [usual.program.types[name] for name in usual.program.body.results]
    for variable, dtype in zip(parsed.state, types[len(parsed.outputs) :], strict=True):
        if dtype != variable.initial.dtype:
            raise ModelError(f"variable {variable.name!r} is {variable.initial.dtype}, but is given {dtype}")
    outputs = tuple(map(_typed, parsed.outputs, types))
    interface = Interface(
        required, outputs, optional_inputs=optional, state=tuple(parsed.state), metadata=parsed.metadata
    )
    return Source(interface, define)


def _definition(
    parsed: ParsedModel, inputs: Sequence[TensorInfo], fed: frozenset[str], may_fall_back: bool
) -> Definition:
    state = [variable for variable in parsed.state if variable.input in fed]
    constants = {**parsed.constants, **{x.input: constant(x.initial) for x in parsed.state}}
    tensors = {
        info.name: OperandInfo(computed_type(info.dtype), None if info.shape is None else len(info.shape))
        for info in inputs
    }
    tensors |= {variable.input: OperandInfo(variable.initial.dtype) for variable in state}
    given = {name: OperandInfo.of_constant(node) for name, node in constants.items()} | tensors
    given[DRAW] = OperandInfo(KNOWN_DRAW.dtype)
    results = [info.name for info in parsed.outputs] + [variable.output for variable in state]

    division = Division(parsed, may_fall_back, types={name: x.dtype for name, x in tensors.items()})
    partition = Partition(division, given, ())
    partition.place_all(running_order(with_draws(parsed.operations, parsed.rules, given), given, results))
    if partition.refused:
        listed = "; ".join([f"{what} (first at {where})" for what, where in partition.refused.items()])
        raise UnsupportedError(f"unsupported operators: {listed}")
    program = Program(tuple(tensors), partition.block(results), division.types, bool(state))
    return Definition(program, division.subgraphs, division.functions)


def _typed(output: TensorInfo, found: DType) -> TensorInfo:
    if output.dtype == UNDECLARED:
        return replace(output, dtype=found)
    if found != computed_type(output.dtype):
        raise ModelError(f"output {output.name!r} is declared as {output.dtype}, but is {found}")
    return output
