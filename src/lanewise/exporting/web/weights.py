"""The weights file, and the plan that expands it.

A packed constant travels as it is, unless what it derives from is smaller. Then the function `expand`
computes it on loading, by a plan of the ordinary kernels.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lanewise.codegen.linking import EntryBuilder, addresses_module, data_module
from lanewise.compiler.code import Generator, symbol_for
from lanewise.compiler.constants import PackedConstants
from lanewise.compiler.pipeline import lower, schedule
from lanewise.compiler.templates import Compiler
from lanewise.driver.tasks import RunTask
from lanewise.driver.walker import Walk
from lanewise.executable.image import StoredWeights
from lanewise.executable.model import Template
from lanewise.executable.serialising import contents_name, side_by_side
from lanewise.executable.table import ALIGNMENT
from lanewise.exporting.entries import WEIGHTS
from lanewise.exporting.objects import words
from lanewise.exporting.web.derivations import Derivations
from lanewise.graph.node import Array, Graph, Node, constant
from lanewise.graph.operators.arithmetic import Map
from lanewise.lowering.views import Buffer, Piece, View, dense_strides
from lanewise.passes.simplify.merge_maps import merge_maps
from lanewise.passes.support.rewriting import rewrite
from lanewise.scheduling.plan import Plan, assemble
from lanewise.shapes.sizes import round_up, specialise
from lanewise.targets import Target

EXPAND = "lanewise.expand"
_TABLE, _KERNELS, _BASES = (f"{EXPAND}.{name}" for name in ("table", "kernels", "bases"))
_PIECE_BYTES = 300  # of tables, to compute one


class RecordedConstants(PackedConstants):
    """Remembers what each array was packed from."""

    def __init__(self) -> None:
        super().__init__()
        self.origins: dict[int, tuple[Array, Buffer]] = {}

    def load(self, buffers: Sequence[Buffer]) -> list[Array]:
        arrays = super().load(buffers)
        self.origins |= {id(array): (array, buffer) for array, buffer in zip(arrays, buffers, strict=True)}
        return arrays


class _Derived(NamedTuple):
    packed: Array
    pieces: list[tuple[Piece, Node]]


class ShippedWeights(StoredWeights):
    """Those that `expand` makes come first. Offsets count from there, and the file starts with the others."""

    def __init__(
        self, templates: Sequence[Template], constants: RecordedConstants, compiler: Compiler
    ) -> None:
        self._target, derivations = compiler.target, Derivations()
        arrays = {id(array): array for template in templates for array in template.constants}
        distinct = {contents_name(array): constants.origins[key] for key, array in arrays.items()}
        derived = list(_worth_deriving(distinct.values(), derivations))
        super().__init__(templates, first=[x.packed for x in derived])
        self.file_start, self._kept = sum(map(len, self.pieces[: 2 * len(derived)])), 2 * len(derived)
        self._plan = plan = _expanding_plan(derived, derivations, self._target)
        sources = [*derivations.inputs.values(), *PackedConstants().load(plan.constants)]
        self._sources, starts = side_by_side([array.reshape(-1).view(np.uint8) for array in sources])
        starts, inputs = [self.size + start for start in starts], len(derivations.inputs)
        arena = self.size + sum(map(len, self._sources))
        scratch = arena + round_up(specialise(plan.arena_bytes), ALIGNMENT)
        outputs = [self.offset(x.packed) for x in derived for _ in x.pieces]
        self._bases = [scratch, arena, *starts[:inputs], *outputs, *starts[inputs:]]
        self.expanding_end = scratch + specialise(plan.scratch_bytes)
        self._generators: list[Generator] = [RunTask(), *plan.kernels]
        self.code = compiler.code(Walk(), *self._generators)

    def file(self) -> bytes:
        return b"".join([*self.pieces[self._kept :], *self._sources])

    def modules(self) -> Iterator[str]:
        """`expand` and its data. It also needs `code`."""
        plan, target, k = self._plan, self._target, EntryBuilder(self._target)
        kernels = [symbol_for(generator, target) for generator in self._generators]
        yield data_module(_TABLE, words(specialise(tuple(plan.words)), target), ALIGNMENT)
        yield addresses_module(_KERNELS, [(symbol, 0) for symbol in kernels], kernels)
        yield addresses_module(_BASES, [(WEIGHTS, offset) for offset in self._bases], ())
        tables = map(k.data, (_TABLE, _KERNELS, _BASES))
        k.call(k.code(symbol_for(Walk(), target)), *tables, 0, 0, len(plan.steps), k.null())
        yield k.finish(EXPAND)


def _worth_deriving(
    constants: Iterable[tuple[Array, Buffer]], derivations: Derivations
) -> Iterator[_Derived]:
    """Constants that have the same largest source are all derived, or none is."""
    families = defaultdict[Hashable, list[_Derived]](list)
    sizes = defaultdict[Hashable, dict[Hashable, int]](dict)
    for packed, buffer in constants:
        if not buffer.pieces or len(packed) <= _PIECE_BYTES:
            continue
        pieces = list(_pieces(buffer, packed))
        sources = {key: size for _, node in pieces for key, size in derivations.sources(node).items()}
        family = max(sources, key=sources.__getitem__, default=None)
        families[family].append(_Derived(packed, pieces))
        sizes[family] |= sources
    for family, members in families.items():
        if sum(sizes[family].values()) < sum([len(x.packed) - len(x.pieces) * _PIECE_BYTES for x in members]):
            yield from members


def _pieces(buffer: Buffer, packed: Array) -> Iterator[tuple[Piece, Node]]:
    """Those that are not zero, as new memory is."""
    assert buffer.pieces
    for piece, node in buffer.pieces():
        if (elements := piece.within(packed)).view(f"u{piece.dtype.itemsize}").any():
            yield piece, node or constant(elements.copy())


def _expanding_plan(derived: Sequence[_Derived], derivations: Derivations, target: Target) -> Plan:
    results, outputs = [], list[View]()
    for packed, pieces in derived:
        for (offset, shape, strides, dtype), node in pieces:
            results.append(derivations.computed(node))
            buffer, size = Buffer("output", len(packed), len(outputs)), dtype.itemsize
            outputs.append(View(buffer, shape, tuple([x // size for x in strides]), dtype, offset // size))
    inputs = [
        View(Buffer("input", array.nbytes, position), array.shape, dense_strides(array.shape), array.dtype)
        for position, array in enumerate(derivations.inputs.values())
    ]
    graph = rewrite(Graph(tuple(derivations.inputs), tuple(results)), {merge_maps: Map})
    steps = schedule(lower(graph, inputs, outputs, target), target, threads=1)
    return assemble(
        steps, [(x.shape, x.dtype) for x in inputs], [(x.shape, x.dtype) for x in outputs], target
    )
