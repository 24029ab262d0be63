"""The function `expand`, which computes packed constants from their sources by a plan of ordinary kernels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.codegen.linking import EntryBuilder, addresses_module, data_module
from lanewise.compiler.code import Generator, symbol_for
from lanewise.compiler.constants import PackedConstants
from lanewise.compiler.pipeline import lower, schedule
from lanewise.driver.tasks import RunTask
from lanewise.driver.walker import Walk
from lanewise.executable.image import WeightOffset
from lanewise.executable.table import ALIGNMENT
from lanewise.exporting.entries import WEIGHTS
from lanewise.exporting.objects import words
from lanewise.exporting.web.derivations import Derivations
from lanewise.exporting.web.filter_transform import TapsToPositions, as_arithmetic
from lanewise.graph.node import Array, Graph, Node, topological_order
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Reshape, Slice, Transpose
from lanewise.lowering.calls import KernelCall
from lanewise.lowering.filters import WinogradFilters
from lanewise.lowering.views import Buffer, PackedPiece, View, dense_strides
from lanewise.passes.simplify.merge_maps import merge_maps
from lanewise.passes.support.rewriting import rewrite
from lanewise.scheduling.plan import assemble
from lanewise.shapes.sizes import ceil_div, round_up, specialise
from lanewise.targets import Target

EXPAND = "lanewise.expand"
_TABLE, _KERNELS, _BASES = (f"{EXPAND}.{name}" for name in ("table", "kernels", "bases"))
_PART_BYTES = 1 << 21  # so that the arena stays in the cache, and takes few new pages


class Derived(NamedTuple):
    packed: Array
    pieces: list[tuple[PackedPiece, Node]]


class Expansion:
    def __init__(self, derived: Sequence[Derived], derivations: Derivations, target: Target) -> None:
        inputs, outputs, calls = dict[Node, View](), list[View](), list[KernelCall]()
        parts = [(x.packed, *part) for x in derived for piece in x.pieces for part in _in_parts(*piece)]
        for packed, piece, elements in parts:  # one after another, so that each can reuse the arena
            result = derivations.computed(elements)
            read = tuple([node for node in topological_order([result]) if node in derivations.inputs])
            for node in read:
                inputs.setdefault(node, _input(len(inputs), derivations.inputs[node]))
            outputs.append(_output(len(outputs), packed, piece))
            graph = rewrite(Graph(read, (result,)), {as_arithmetic: TapsToPositions, merge_maps: Map})
            calls += lower(graph, [inputs[node] for node in read], outputs[-1:], target)
        steps = schedule(calls, target, threads=1)
        input_types, output_types = (
            [(x.shape, x.dtype) for x in views] for views in (inputs.values(), outputs)
        )
        self._plan = plan = assemble(steps, input_types, output_types, target)
        self._written = [packed for packed, *_ in parts]
        self._arena_bytes = round_up(specialise(plan.arena_bytes), ALIGNMENT)
        self.workspace_bytes = self._arena_bytes + specialise(plan.scratch_bytes)
        self.sources = [
            *[derivations.inputs[node] for node in inputs],
            *PackedConstants().load(plan.constants),
        ]
        self.generators: list[Generator] = [Walk(), RunTask(), *plan.kernels]

    def modules(self, sources: Sequence[int], offset: WeightOffset, workspace: int) -> Iterator[str]:
        """The function and its data, given where everything lies from the start of the weights."""
        plan, k = self._plan, EntryBuilder(self._plan.target)
        walk, *kernels = [symbol_for(generator, plan.target) for generator in self.generators]
        inputs, constants = sources[: len(plan.inputs)], sources[len(plan.inputs) :]
        bases = [workspace + self._arena_bytes, workspace, *inputs, *map(offset, self._written), *constants]
        yield data_module(_TABLE, words(specialise(tuple(plan.words)), plan.target), ALIGNMENT)
        yield addresses_module(_KERNELS, [(symbol, 0) for symbol in kernels], kernels)
        yield addresses_module(_BASES, [(WEIGHTS, base) for base in bases], ())
        k.call(k.code(walk), *map(k.data, (_TABLE, _KERNELS, _BASES)), 0, 0, len(plan.steps), k.null())
        yield k.finish(EXPAND)


def _in_parts(piece: PackedPiece, elements: Node) -> Iterator[tuple[PackedPiece, Node]]:
    """With its axes in the order of memory. Large transformed filters go a few panels at a time."""
    order = tuple(sorted(range(elements.rank), key=lambda axis: -piece.strides[axis]))
    shape, strides = (tuple([numbers[axis] for axis in order]) for numbers in (piece.shape, piece.strides))
    piece, elements = piece._replace(shape=shape, strides=strides), Transpose(order)(elements)
    count = math.prod(shape) * piece.dtype.itemsize // _PART_BYTES
    if count < 2 or not _only_moves_transformed_filters(elements):
        yield piece, elements
        return
    length = ceil_div(shape[1], count)
    for start in range(0, shape[1], length):
        part = Slice(1, start, min(length, shape[1] - start))(elements)
        yield piece._replace(offset=piece.offset + start * strides[1], shape=specialise(part.shape)), part


def _only_moves_transformed_filters(x: Node) -> bool:
    while isinstance(x.op, Reshape | Slice | Transpose):
        x = x.inputs[0]
    return isinstance(x.op, WinogradFilters)


def _input(position: int, array: Array) -> View:
    return View(Buffer("input", array.nbytes, position), array.shape, dense_strides(array.shape), array.dtype)


def _output(position: int, packed: Array, piece: PackedPiece) -> View:
    size = piece.dtype.itemsize
    strides = tuple([stride // size for stride in piece.strides])
    return View(
        Buffer("output", len(packed), position), piece.shape, strides, piece.dtype, piece.offset // size
    )
