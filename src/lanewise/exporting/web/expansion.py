"""The function `expand`, which computes packed constants from their sources by a plan of ordinary kernels."""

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
from lanewise.graph.node import Array, Graph, Node, topological_order
from lanewise.graph.operators.arithmetic import Map
from lanewise.lowering.views import Buffer, PackedPiece, View, dense_strides
from lanewise.passes.simplify.merge_maps import merge_maps
from lanewise.passes.support.rewriting import rewrite
from lanewise.scheduling.plan import assemble
from lanewise.shapes.sizes import round_up, specialise
from lanewise.targets import Target

EXPAND = "lanewise.expand"
_TABLE, _KERNELS, _BASES = (f"{EXPAND}.{name}" for name in ("table", "kernels", "bases"))


class Derived(NamedTuple):
    packed: Array
    pieces: list[tuple[PackedPiece, Node]]


class Expansion:
    def __init__(self, derived: Sequence[Derived], derivations: Derivations, target: Target) -> None:
        results = tuple([derivations.computed(node) for x in derived for _, node in x.pieces])
        given = {
            node: derivations.inputs[node]
            for node in topological_order(results)
            if node in derivations.inputs
        }
        inputs = [
            View(
                Buffer("input", array.nbytes, position), array.shape, dense_strides(array.shape), array.dtype
            )
            for position, array in enumerate(given.values())
        ]
        places = [(x.packed, piece) for x in derived for piece, _ in x.pieces]
        outputs = [_output(position, *place) for position, place in enumerate(places)]
        graph = rewrite(Graph(tuple(given), results), {merge_maps: Map})
        steps = schedule(lower(graph, inputs, outputs, target), target, threads=1)
        input_types, output_types = ([(x.shape, x.dtype) for x in views] for views in (inputs, outputs))
        self._plan = plan = assemble(steps, input_types, output_types, target)
        self._written = [packed for packed, _ in places]
        self._arena_bytes = round_up(specialise(plan.arena_bytes), ALIGNMENT)
        self.workspace_bytes = self._arena_bytes + specialise(plan.scratch_bytes)
        self.sources = [*given.values(), *PackedConstants().load(plan.constants)]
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


def _output(position: int, packed: Array, piece: PackedPiece) -> View:
    size = piece.dtype.itemsize
    strides = tuple([stride // size for stride in piece.strides])
    return View(
        Buffer("output", len(packed), position), piece.shape, strides, piece.dtype, piece.offset // size
    )
